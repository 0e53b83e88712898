"""The parts of the OpenAPI document that FastAPI cannot derive, since bodies are streamed."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Header
from pydantic import BaseModel

from primacut_core.schemas.job import Job
from primacut_core.schemas.options import build_option_schemas
from primacut_core.settings import Settings
from primacut_service.problems import Problem
from primacut_service.uploads.export_request import EXPORT_OPTIONS
from primacut_service.uploads.parsers import BACKGROUND_FIELD, VIDEO_FIELD

BINARY_SCHEMA = {"type": "string", "format": "binary"}
LOCATION_HEADER = {"Location": {"description": "The URL to poll", "schema": {"type": "string"}}}


class WebhookEvent(BaseModel):
    type: Literal["job.succeeded", "job.failed", "job.cancelled"]
    timestamp: datetime
    data: Job


def refer_to_schema(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def describe_binary_content(*media_types: str) -> dict[str, Any]:
    """Client generators take the first media type they know, and know few binary ones."""
    return {
        media_type: {"schema": BINARY_SCHEMA}
        for media_type in ("application/octet-stream", *media_types)
    }


def describe_job_request() -> dict[str, Any]:
    # The page reads the form's schema, which is therefore inline.
    form = _build_object_schema("JobForm", _build_form_properties())
    content = {
        "multipart/form-data": {"schema": form},
        "application/json": {"schema": refer_to_schema("JobRequest")},
    }
    return {"requestBody": {"required": True, "content": content}}


def describe_export_request() -> dict[str, Any]:
    properties = _build_form_properties()
    # With defaults, a generated client would override the job's own values.
    form = _build_object_schema(
        "ExportForm", {name: _drop_default(properties[name]) for name in EXPORT_OPTIONS}
    )
    parameters = [
        {"name": name, "in": "query", "schema": {"type": "string"}}
        for name in EXPORT_OPTIONS
        if name != BACKGROUND_FIELD
    ]
    return {
        "requestBody": {"content": {"multipart/form-data": {"schema": form}}},
        "parameters": parameters,
    }


def describe_preview_request() -> dict[str, Any]:
    content = {"application/json": {"schema": refer_to_schema("PromptPreviewRequest")}}
    return {"requestBody": {"required": True, "content": content}}


def customize_openapi(app: FastAPI, settings: Settings) -> None:
    """Declare the webhook, and complete the document when it is first requested."""

    @app.webhooks.post("job-ended", operation_id="receive_webhook", status_code=204)
    def receive_webhook(
        event: WebhookEvent,
        webhook_id: Annotated[str, Header()],
        webhook_timestamp: Annotated[int, Header()],
        webhook_signature: Annotated[str, Header()],
    ) -> None:
        """Sent to a job's `webhook` when it ends, signed as Standard Webhooks specifies."""

    generate_document = app.openapi

    def get_document() -> dict[str, Any]:
        if app.openapi_schema is None:
            _complete_document(generate_document(), settings)
        return generate_document()

    app.openapi = get_document  # type: ignore[method-assign]


def _complete_document(document: dict[str, Any], settings: Settings) -> None:
    schemas = document["components"]["schemas"]
    options = build_option_schemas()
    options["method"]["enum"] = settings.methods
    options["prompts"]["items"] = refer_to_schema("Prompt")
    del options[BACKGROUND_FIELD]
    schemas["Problem"] = Problem.model_json_schema()
    # No defaults: an omitted option is inherited by a child job, and null resets it.
    schemas["JobRequest"] = _build_object_schema(
        "JobRequest", {name: _make_nullable(schema) for name, schema in options.items()}
    )
    schemas["PromptPreviewRequest"] = _build_object_schema(
        "PromptPreviewRequest",
        {
            "frame_index": {"type": "integer", "minimum": 0},
            "prompts": _make_nullable(options["prompts"]),
            "prompt_mode": _make_nullable(options["prompt_mode"]),
        },
    ) | {"required": ["frame_index", "prompts"]}
    form = document["paths"]["/jobs"]["post"]["requestBody"]["content"]["multipart/form-data"]
    method = form["schema"]["properties"]["method"]
    method["enum"] = settings.methods
    if method["default"] not in settings.methods:
        del method["default"]
    if not settings.api_keys:
        for operation in (each for path in document["paths"].values() for each in path.values()):
            operation.get("security", []).append({})  # An empty requirement makes the key optional.
    # FastAPI declares its own validation error, which this API never sends.
    del document["webhooks"]["job-ended"]["post"]["responses"]["422"]
    for name in ("HTTPValidationError", "ValidationError"):
        del schemas[name]


def _build_form_properties() -> dict[str, dict[str, Any]]:
    properties = {
        VIDEO_FIELD: BINARY_SCHEMA
        | {"description": "The video, unless `source_url` or `parent_job_id` is set."}
    } | build_option_schemas()
    for name in ("prompts", "metadata", "start", "end", "webhook", "source_url", "parent_job_id"):
        # In a form these are text. The blank example keeps /docs from submitting "string".
        description = properties[name]["description"]
        properties[name] = {"type": "string", "description": description, "examples": [""]}
    return properties


def _build_object_schema(title: str, properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "title": title,
        "type": "object",
        "additionalProperties": False,
        "properties": properties,
    }


def _drop_default(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != "default"}


def _make_nullable(schema: dict[str, Any]) -> dict[str, Any]:
    value_schema = _drop_default(schema)
    description = value_schema.pop("description")
    alternatives = value_schema.get("anyOf", [value_schema])
    return {"anyOf": [*alternatives, {"type": "null"}], "description": description}
