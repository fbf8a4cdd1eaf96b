"""Calls an address many times a second until told to stop, and prints who answered and what failed."""

import collections
import http.client
import json
import pathlib
import sys
import time

address, stop = sys.argv[1], pathlib.Path(sys.argv[2])
answers, failures = collections.Counter(), []
while not stop.exists():
    connection = http.client.HTTPConnection(address, timeout=10)
    try:
        connection.request("GET", "/")
        reply = connection.getresponse()
        body = reply.read().decode().strip()
        if reply.status == 200 and body:
            answers[body] += 1
        else:
            failures.append(f"{reply.status} {body}")
    except (OSError, http.client.HTTPException) as error:
        failures.append(repr(error))
    connection.close()
    # Or it would take half of the processor from the lab.
    time.sleep(0.01)
stop.unlink()
print(json.dumps({"answers": answers, "failures": failures[:20]}))
