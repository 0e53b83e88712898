// Entry point: fills the selects from the OpenAPI document, then restores the session.

import { sendWithRetries } from "./api.js";
import { $, reportErrors, setText } from "./dom.js";
import { setFormatChoices } from "./exports.js";
import { setPromptMethodChoices } from "./prompt-editor.js";
import { restoreSession } from "./session.js";
import { setUploadChoices } from "./uploads.js";

const initializePage = reportErrors($("#session-error"), async () => {
  const onRetry = (message) => setText($("#session-error"), message);
  const { paths } = await sendWithRetries("GET", "openapi.json", { onRetry });
  const schemas = paths["/jobs"].post.requestBody.content["multipart/form-data"].schema.properties;
  setUploadChoices(schemas);
  setPromptMethodChoices(schemas.method.enum);
  setFormatChoices(schemas.formats.items.enum);
  await restoreSession();
});

initializePage();
