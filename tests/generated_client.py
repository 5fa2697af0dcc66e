"""Creates and scales a group through the client that scripts/check-api has generated."""

import os
import sys
import time

from herd import AuthenticatedClient
from herd.api.groups import create_group, get_group
from herd.api.size import set_size
from herd.api.vms import list_vms
from herd.models import Definition, Phase, Size

client = AuthenticatedClient(sys.argv[1], os.environ["NODEHERD_TOKEN"])
definition = Definition(name="generated", machine_type="small", zones=["rack1"], max_size=3)
assert create_group.sync(client=client, body=definition).status.target_size == 0
assert set_size.sync("generated", client=client, body=Size(size=2)).status.target_size == 2
assert set_size.sync("generated", client=client, body=Size(size=4)).code == "SizeTooLarge"

deadline = time.monotonic() + 120
while get_group.sync("generated", client=client).status.ready < 2:
    assert time.monotonic() < deadline, "the group never became Ready"
    time.sleep(0.2)
assert [vm.phase for vm in list_vms.sync(client=client, group="generated").items] == [Phase.READY] * 2
