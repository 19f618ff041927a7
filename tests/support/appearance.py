"""Checks that every page must pass, in a real browser."""

from axe_playwright_python.sync_playwright import Axe

WIDTHS = (320, 390, 1280)
# A word that is wider than a phone's line has to break somewhere.
_FIND_BROKEN_WORDS = """() => {
  const broken = [], range = document.createRange();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    if (text.parentElement.closest("svg, script, style, option, textarea")) continue;
    for (const word of text.data.matchAll(/[\\p{L}\\p{N}_]{2,}/gu)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const parts = [...range.getClientRects()].filter(part => part.width > 0);
      const lines = new Set(parts.map(part => Math.round(part.top)));
      const width = parts.reduce((sum, part) => sum + part.width, 0);
      if (lines.size > 1 && width < 260) broken.push(word[0]);
    }
  }
  return broken;
}"""


def check_layout(page):
    """Assert that nothing overflows or breaks inside a word at any of `WIDTHS`."""
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, width
        assert page.evaluate(_FIND_BROKEN_WORDS) == [], width


def check_accessibility(page):
    """Assert that axe-core finds no serious violation in light mode, dark mode or print."""
    for media, scheme in (("screen", "dark"), ("print", "dark"), ("screen", "light")):
        page.emulate_media(media=media, color_scheme=scheme)
        violations = [
            (violation["id"], [node["html"] for node in violation["nodes"][:3]])
            for violation in Axe().run(page).response["violations"]
            if violation["impact"] in ("serious", "critical")
        ]
        assert violations == [], (media, scheme)
