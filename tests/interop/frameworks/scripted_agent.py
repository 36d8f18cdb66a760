"""A user's LangGraph agent. Its model follows the file `script.json`, and reads tools' results."""

import json
from pathlib import Path

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition


@tool
def find_order(order: int) -> str:
    """Looks an order up."""
    return Path("orders.txt").read_text()


@tool
def refund(order: int) -> str:
    """Pays an order back."""
    Path("refunded.txt").write_text(str(order))
    return "Refunded"


TOOLS = [find_order, refund]


def model(state):
    messages = state["messages"]
    start = max(n for n, it in enumerate(messages) if it.type == "human")
    results = [it.text for it in messages[start:] if it.type == "tool"]
    names = json.loads(Path("script.json").read_text())[messages[start].text][len(results) :]
    calls = [{"id": f"call-{len(messages)}", "name": it, "args": {"order": 4411}} for it in names]
    said = "" if calls else f"After {start} messages: {', '.join(results)}"
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    return {"messages": [AIMessage(said, tool_calls=calls[:1], usage_metadata=usage)]}


def build_graph(tools, checkpointer):
    builder = StateGraph(MessagesState).add_node("model", model).add_node("tools", tools)
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile(checkpointer)
