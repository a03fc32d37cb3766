"""A code agent whose steps, and whose tool, run in a code interpreter."""

import json

from smolagents import CodeAgent, OpenAIModel, tool


@tool
def hours_worked() -> list:
    """Returns the hours that were worked on each day."""
    return [1, 2, 3, 4]


with CodeAgent(
    tools=[hours_worked],
    model=OpenAIModel("scripted"),
    executor_type="e2b",
    additional_authorized_imports=["requests", "scipy"],
    verbosity_level=-1,
) as agent:
    print(json.dumps(agent.run("Find the hourly rate.")))
