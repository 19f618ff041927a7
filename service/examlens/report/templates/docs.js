// Swagger parses and lays out every text response, which freezes the tab on a large one.
const MAX_DISPLAYED_BYTES = 100_000;
const EXTENSIONS = { "application/json": ".json", "text/html": ".html" };
const ORIGINAL_TYPE_HEADER = "x-original-content-type";
const { openapi, exampleDataset } = document.getElementById("swagger").dataset;
let uploadedDataset = null;

// Label a large response as binary, which Swagger offers as a download without parsing it.
async function fetchLargeAsFile(url, request) {
  const response = await fetch(url, request);
  const body = await response.clone().blob();
  if (body.size <= MAX_DISPLAYED_BYTES) return response;
  const headers = new Headers(response.headers);
  const type = headers.get("content-type");
  headers.set(ORIGINAL_TYPE_HEADER, type);
  headers.set("content-type", "application/octet-stream");
  if (!headers.has("content-disposition")) {
    const name = new URL(response.url).pathname.split("/").pop() + (EXTENSIONS[type.split(";")[0]] ?? "");
    headers.set("content-disposition", `attachment; filename="${name}"`);
  }
  return new Response(body, { status: response.status, statusText: response.statusText, headers });
}

function interceptRequest(request) {
  if (request.loadSpec) return request;
  request.credentials = "omit"; // so that a 401 never opens the browser's password prompt
  request.userFetch = fetchLargeAsFile;
  // The example's dataset id is a placeholder for the dataset last uploaded from this page.
  if (uploadedDataset && typeof request.body === "string") {
    request.body = request.body.replace(exampleDataset, uploadedDataset);
  }
  return request;
}

function interceptResponse(response) {
  if (response.headers[ORIGINAL_TYPE_HEADER]) {
    response.headers["content-type"] = response.headers[ORIGINAL_TYPE_HEADER];
    delete response.headers[ORIGINAL_TYPE_HEADER];
  }
  uploadedDataset = /\/v1\/datasets\/(\w+)$/.exec(response.headers.location ?? "")?.[1] ?? uploadedDataset;
  return response;
}

// On switching from multipart to JSON, Swagger would copy the form's internal state into the editor.
const resetBodyOnTypeChange = (setType, { oas3Actions, oas3Selectors }) => ({ value, pathMethod }) => {
  const previousType = oas3Selectors.requestContentType(...pathMethod);
  if (previousType && previousType !== value) oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
  return setType({ value, pathMethod });
};

SwaggerUIBundle({
  url: openapi,
  dom_id: "#swagger",
  deepLinking: true,
  showCommonExtensions: true,
  syntaxHighlight: false,
  validatorUrl: null,
  plugins: [{ statePlugins: { oas3: { wrapActions: { setRequestContentType: resetBodyOnTypeChange } } } }],
  requestInterceptor: interceptRequest,
  responseInterceptor: interceptResponse,
});
