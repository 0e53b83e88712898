import json
import os
import re
import subprocess
import sys

import httpx
import pytest

from primacut_core.schemas.options import OPTION_SPECS
from tests.support.programs import ROOT

GENERATOR_BIN = ROOT / ".tools/openapi/bin"
GENERATED_CLIENT_PROGRAM = """
import json, sys, zipfile
from generated import Client
from generated.api.jobs import delete_job, get_job, list_jobs, submit_job
from generated.api.outputs import download_masks, download_output, get_manifest, get_mask
from generated.api.outputs import request_output
from generated.models import *
from generated.types import File

client = Client(sys.argv[1], raise_on_unexpected_status=True)
with open(sys.argv[2], "rb") as file:
    quality = SubmitJobFilesJobFormQuality.FAST
    form = SubmitJobFilesJobForm(file=File(file, "v.mp4"), quality=quality, end="0.05")
    parent = submit_job.sync(client=client, body=form)
get_job.sync(parent.id, client=client, wait=120)
job = submit_job.sync(client=client, body=JobRequest(parent_job_id=parent.id, dilation_pixels=2))
job = get_job.sync(job.id, client=client, wait=120)
request_output.sync(job.id, RequestOutputFormat.COCO, client=client, class_name="disc")
get_job.sync(job.id, client=client, wait=120)
coco = download_output.sync(job.id, DownloadOutputFormat.COCO, client=client)
result = {
    "status": job.status,
    "quality": job.options.quality,
    "members": zipfile.ZipFile(download_masks.sync(job.id, client=client).payload).namelist(),
    "png": get_mask.sync(job.id, 0, client=client).payload.read(4)[1:].decode(),
    "frame_count": len(get_manifest.sync(job.id, client=client).frames),
    "category": json.load(coco.payload)["categories"][0]["name"],
    "is_listed": list_jobs.sync(client=client, id=[job.id]).jobs[0].id == job.id,
}
delete_job.sync_detailed(job.id, client=client)
print(json.dumps(result | {"error": get_job.sync(job.id, client=client).code}))
"""


@pytest.fixture(scope="module")
def document(service):
    return httpx.get(f"{service.url}/openapi.json").json()


def test_generated_client_runs_job(service, document, clip, tmp_path):
    assert GENERATOR_BIN.exists(), "`make tools` installs openapi-python-client"
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    arguments = ["--path", "openapi.json", "--meta", "none", "--output-path", "generated"]
    generation = subprocess.run(
        [GENERATOR_BIN / "openapi-python-client", "generate", *arguments, "--fail-on-warning"],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{GENERATOR_BIN}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert generation.returncode == 0, generation.stdout + generation.stderr
    command = [GENERATOR_BIN / "python", "-c", GENERATED_CLIENT_PROGRAM, service.url, clip]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == {
        "status": "succeeded",
        "quality": "fast",
        "members": ["masks/000000.png", "masks/000001.png", "manifest.json"],
        "png": "PNG",
        "frame_count": 2,
        "category": "disc",
        "is_listed": True,
        "error": "not_found",
    }


def test_document_declares_options_headers_webhook_and_security(document):
    submit, components = document["paths"]["/jobs"]["post"], document["components"]
    form = submit["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert form["properties"].keys() == {"file", *OPTION_SPECS}
    assert "Location" in submit["responses"]["202"]["headers"]
    assert "Retry-After" in submit["responses"]["429"]["headers"]
    assert submit["security"] == [{"bearer": []}, {}]
    assert components["securitySchemes"]["bearer"]["scheme"] == "bearer"
    assert "WebhookEvent" in json.dumps(document["webhooks"])
    references = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert references == components["schemas"].keys()


def test_problem_enumerates_every_code_of_service_and_docs(document):
    declared = set(document["components"]["schemas"]["Problem"]["properties"]["code"]["enum"])
    paths = [*ROOT.glob("service/**/*.py"), *ROOT.glob("core/primacut_core/video/*.py")]
    source = "".join(path.read_text() for path in paths)
    raised = set(re.findall(r'(?:Primacut|Video|Unavailable)Error\(\s*"(\w+)"', source))
    # These arise only at start-up, or from a directory of images.
    assert raised - declared == {"invalid_setting", "no_images", "ambiguous_frame"}
    manual = (ROOT / "docs/api.md").read_text()
    assert [code for code in declared if f"`{code}`" not in manual] == []


def test_docs_page_loads_no_external_resource(service):
    page = httpx.get(f"{service.url}/docs").text
    assert "swagger" in page
    assert "://" not in page


def test_responses_conform_to_document(service, client, clip, tmp_path):
    job = client.wait(client.submit(clip, end=0.05, quality="fast"))
    # Every operation but DELETE gets a real job. POST /jobs is excluded, because a worker would
    # download each generated source_url; test_uploads.py fuzzes it.
    (tmp_path / "schemathesis.toml").write_text(f"""
[checks]
positive_data_acceptance.expected-statuses = ["2xx", "400", "404", "409", "422"]
[[operations]]
include-method = ["GET", "POST"]
parameters = {{ "path.id" = "{job.id}" }}
""")
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    flags = ["--max-examples", "5", "--seed", "1", "--phases", "examples,coverage,fuzzing"]
    flags += ["--exclude-operation-id", "submit_job", "--request-timeout", "120"]
    result = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
