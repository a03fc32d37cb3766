"""Two runs of a sandbox agent. The first one's sandbox is killed, and the second resumes its snapshot."""

import asyncio
import json
import tempfile
from pathlib import Path

from agents import RunConfig, Runner, set_default_openai_api
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File

set_default_openai_api("chat_completions")
agent = SandboxAgent(name="Coder", model="scripted", capabilities=[Shell()])


async def run_in(session, prompt):
    async with session:
        await Runner.run(agent, prompt, run_config=RunConfig(sandbox=SandboxRunConfig(session=session)))
    return session.state.sandbox_id


async def main(folder):
    client = E2BSandboxClient()
    session = await client.create(
        manifest=Manifest(entries={"numbers.txt": File(content=b"3\n14\n25\n")}),
        snapshot=LocalSnapshotSpec(base_path=Path(folder)),
        options=E2BSandboxClientOptions(sandbox_type="e2b", workspace_persistence="snapshot"),
    )
    first = await run_in(session, "Add the numbers up.")
    second = await run_in(await client.resume(session.state), "Report the sum.")
    print(json.dumps([first, second]))


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
