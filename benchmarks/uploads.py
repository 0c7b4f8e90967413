"""How much memory and time the proxy takes for an upload of audio, on its way to a pinned provider."""

import argparse
import os
import time

from standin import Reply, Standin

from benchmarks.rig import MEASURED_CORE, cpu_seconds, peak_mib, product, show

MIB = 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=25)
    size = parser.parse_args().megabytes * 10**6
    with Standin() as provider:
        provider.scripts["/audio/transcriptions"] = Reply({"text": "", "usage": {"type": "duration", "seconds": 600}})
        pin = {"AISOC_MODEL_PIN_SUMMARY": "openai/whisper-1", "AISOC_PROVIDER_URL_OPENAI": provider.url}
        with product(MEASURED_CORE, OPENAI_API_KEY="made-up", **pin) as server:
            tenant, pid = server.tenant(), server.process.pid

            def upload(audio):
                reply = tenant.post("/v1/audio/transcriptions", data={"model": "aisoc-summary"}, files={"file": audio})
                assert tenant.call(reply)["estimated_cost_usd"] == 0.06
                assert audio in provider.seen.pop().raw

            upload(b"warm")
            with open(f"/proc/{pid}/clear_refs", "w") as peak:  # noqa: PTH123
                peak.write("5")  # The peak starts again from what is in use now.
            audio, before, cpu, began = os.urandom(size), peak_mib(pid), cpu_seconds(pid), time.monotonic()
            upload(audio)
            took, cpu = time.monotonic() - began, cpu_seconds(pid) - cpu
            times = (peak_mib(pid) - before) * MIB / size
    show(f"Memory for an upload of {size // 10**6} MB", f"{times:.2f} times its size", "under 2", times < 2)
    show("Its time, and our CPU", f"{took * 1000:.0f} ms, {cpu * 1000:.0f} ms")


if __name__ == "__main__":
    main()
