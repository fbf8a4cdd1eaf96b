# shellcheck shell=sh
# Runs the agent, whose code and request both come on its standard input.
: "${MESSAGE?}"

command -v python3 >/dev/null || {
    echo "there is no python3, which Ansible needs too; install it"
    exit 1
}
printf '%s' "$MESSAGE" | python3 -I -c '
import json, sys, types
message = json.load(sys.stdin.buffer)
for name, source in message["modules"]:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), module.__dict__)
module.main(message["request"])' poolkeeper-playbooks
