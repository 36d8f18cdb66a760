"""An agent of ACP version 2, on the official SDK, which checks every frame that it sends."""

import asyncio

from acp.experimental import v2
from acp.experimental.v2 import schema as s


class Agent:
    def on_connect(self, editor):
        self.editor = editor

    async def initialize(self, **_):
        info = s.Implementation(name="Next Agent", version="1")
        return s.InitializeResponse(protocol_version=2, info=info)

    async def new_session(self, **_):
        return s.NewSessionResponse(session_id="s")

    async def prompt(self, **_):
        self.work = asyncio.create_task(self.answer())
        return s.PromptResponse(message_id="asked")

    async def answer(self):
        async def update(it):
            await self.editor.session_update(session_id="s", update=it)

        await asyncio.sleep(0.05)
        await update(s.RunningSessionStateUpdate())
        call = {"tool_call_id": "c", "name": "bash", "raw_input": {"command": "ls"}}
        await self.editor.request_permission(
            session_id="s",
            title="List the files?",
            subject=s.ToolCallPermissionSubjectVariant(tool_call=s.ToolCallUpdate(**call)),
            options=[s.PermissionOption(option_id="yes", name="Yes", kind="allow_once")],
        )
        await update(s.SessionToolCallUpdate(tool_call_id="c", status="in_progress"))
        listed = s.ContentToolCallContent(content=s.TextContentBlock(text="a.txt"))
        await update(s.ToolCallContentChunkUpdate(tool_call_id="c", content=listed))
        await update(s.SessionToolCallUpdate(tool_call_id="c", status="completed"))
        said = [s.TextContentBlock(text="One file.")]
        await update(s.AgentMessageUpdate(message_id="m", content=said))
        usage = s.Usage(total_tokens=107, input_tokens=100, output_tokens=7)
        await update(s.IdleSessionStateUpdate(stop_reason="end_turn", usage=usage))


if __name__ == "__main__":
    asyncio.run(v2.run_agent(Agent()))
