"""As much of Ray as the transport uses, in this process. A test decides when a call ends, and how."""

from types import SimpleNamespace as Record


class RayError(Exception):
    pass


class Call:
    def __init__(self, result, done):
        self.result, self.done = result, done


class Ray:
    exceptions = Record(RayError=RayError)
    util = Record(get_node_ip_address=lambda: "127.0.0.1")
    _private = Record(state=Record(available_resources_per_node=dict))

    def __init__(self):
        self.stalls, self.stalled = lambda client, method: False, []

    def nodes(self):
        return [{"NodeManagerAddress": "127.0.0.1", "Alive": True, "NodeID": "", "Resources": {}}]

    def remote(self, kind):
        def start(client, *arguments):
            actor = kind(client, *arguments)

            def call(method, given):
                made = Call(actor.call(method, given), not self.stalls(client, method))
                if not made.done:
                    self.stalled.append(made)
                return made

            return Record(call=Record(remote=call))

        return Record(options=lambda **_: Record(remote=start))

    def wait(self, calls, **_):
        return [call for call in calls if call.done], [call for call in calls if not call.done]

    def get(self, call):
        if isinstance(call.result, RayError):
            raise call.result
        return call.result

    def kill(self, actor):
        pass
