"""Has cloud-init's own handlers take DIR/user-data apart, writing only under DIR, and prints what they found."""
import json
import pathlib
import sys
import types

import jsonschema  # Without it cloud-init would pass any config.
import yaml
from cloudinit import handlers, helpers, user_data
from cloudinit.config import schema
from cloudinit.handlers.cloud_config import CloudConfigPartHandler
from cloudinit.handlers.shell_script import ShellScriptPartHandler

top = pathlib.Path(sys.argv[1])
paths = helpers.Paths({"cloud_dir": str(top), "run_dir": str(top)}, types.SimpleNamespace(get_instance_id=lambda: "test"))
known = helpers.ContentHandlers()
config = CloudConfigPartHandler(paths)
known.register(config)
known.register(ShellScriptPartHandler(paths))

message = user_data.UserDataProcessor(paths).process((top / "user-data").read_bytes())
handlers.call_begin(config, None, "always")
state = {"handlers": known, "data": None, "frequency": "once-per-instance", "handlercount": 0, "excluded": []}
handlers.walk(message, handlers.walker_callback, state)
handlers.call_end(config, None, "always")

merged = yaml.safe_load(pathlib.Path(paths.get_ipath("cloud_config")).read_bytes())
# This is what `cloud-init schema` does. Some versions of that command first look for a cloud.
schema.validate_cloudconfig_schema(merged, schema.get_schema(), strict=True)
scripts = sorted(top.glob("instance*/**/scripts/*"))
json.dump({"config": merged, "scripts": [s.read_text().splitlines()[1] for s in scripts]}, sys.stdout)
