"""The README's steps, through a client generated from the OpenAPI document."""

import sys
from io import BytesIO
from pathlib import Path

from examlens_client import Client
from examlens_client.api.datasets import create_dataset
from examlens_client.api.jobs import create_job
from examlens_client.api.results import get_examinee, get_summary, list_examinees, list_items
from examlens_client.models import JobRequest, Upload
from examlens_client.types import File

with Client(sys.argv[1]) as client:
    contents = {name: Path(f"examples/{name}.csv").read_bytes() for name in ("responses", "items")}
    files = {name: File(BytesIO(content), name) for name, content in contents.items()}
    dataset = create_dataset.sync(
        client=client, body=Upload(**files, options='{"points": {"wrong": -0.25}}')
    )
    job = create_job.sync(client=client, body=JobRequest(dataset_id=dataset.id), prefer="wait=60")
    for item in list_items.sync(job.id, client=client).data:
        if item.flags:
            print(item.item_id, item.verdict, item.flags[0].choice)
    print(len(list_examinees.sync(job.id, client=client).data))
    print(len(get_examinee.sync(job.id, "0001", client=client).items))
    print(get_summary.sync(job.id, client=client).sections["all"].model)
