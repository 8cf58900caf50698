"""The pinned coding agents, and how each is pointed at a scripted model."""

from conftest import HERE, World, write

# Full paths, so that an agent installed on this machine is never the one that runs.
PINNED = HERE / "hosts/node_modules"
CLAUDE = PINNED / "@anthropic-ai/claude-code-linux-x64/claude"
CLAUDE_ADAPTER = PINNED / ".bin/claude-agent-acp"
CODEX = PINNED / ".bin/codex"
CODEX_ADAPTER = PINNED / ".bin/codex-acp"
GEMINI = PINNED / ".bin/gemini"
OPENCODE = PINNED / "opencode-linux-x64/bin/opencode"
KEY = "made-up-key"


def set_up_claude(world: World, model: str) -> None:
    world.env |= {
        "ANTHROPIC_BASE_URL": model,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def set_up_codex(world: World, model: str) -> None:
    settings = f"""\
model = "scripted"
model_provider = "local"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.local]
name = "local"
base_url = "{model}/v1"
"""
    write(world.home / ".codex/config.toml", settings)


def set_up_gemini(world: World, model: str) -> None:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    write(world.home / ".gemini/settings.json", settings)
    world.env |= {"GOOGLE_GEMINI_BASE_URL": model, "GEMINI_API_KEY": KEY}


def set_up_opencode(world: World, model: str) -> None:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model}/v1", "apiKey": KEY},
        "models": {"scripted": {"tool_call": True}},
    }
    settings = {
        "model": "local/scripted",
        "enabled_providers": ["local"],
        "provider": {"local": provider},
        "share": "disabled",
        "agent": {"title": {"disable": True}},
    }
    write(world.home / ".config/opencode/opencode.json", settings)
    for feature in ["MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"]:
        world.env[f"OPENCODE_DISABLE_{feature}"] = "1"
