// The page of a 401 for a browser navigation: signs in, and then opens the requested URL.

import { reloadWithLinkCookie, startPage } from "./shared/access.js";
import { getElement } from "./shared/dom.js";

startPage(async () => {
  await reloadWithLinkCookie();
  // The page stays visible if the URL is a download.
  getElement("back").hidden = history.length < 2;
  getElement("back").onclick = () => history.back();
  getElement("content").hidden = false;
});
