"""A deep agent whose file tools and shell work in a sandbox. Prints the file that it leaves."""

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_e2b import E2BSandbox
from langchain_openai import ChatOpenAI

with Sandbox.create() as sandbox:
    agent = create_deep_agent(model=ChatOpenAI(model="scripted"), backend=E2BSandbox(sandbox=sandbox))
    agent.invoke({"messages": [{"role": "user", "content": "Write a program in C."}]})
    print(sandbox.files.read("/home/user/src/answer.c"), end="")
