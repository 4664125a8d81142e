"""An MCP server on the official SDK, with one tool."""

import socket

from mcp.server.mcpserver import MCPServer

server = MCPServer("greeter")


@server.tool()
def greet(name: str) -> str:
    """Greet someone, and say from which pod."""
    return f"Hello {name}, from {socket.gethostname()}"


server.run("streamable-http", host="0.0.0.0", port=8000, stateless_http=True, json_response=True)
