"""Ray Serve's request router for the replicas. Each gateway has one."""

import math
import random
import time
from collections import defaultdict
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from brinco.ray.affinity import Recent, rank

PREFIXES_A_REPLICA = 1 << 15

# Ray does not report a call that is cancelled before it is sent, so a reservation expires after this long.
RESERVATION_SECONDS = 2.0


class PrefixRouter(RequestRouter):
    def initialize_state(self, **options: Any) -> None:
        self._imbalance: int = options["imbalance"]
        self._sent_to: defaultdict[ReplicaID, Recent] = defaultdict(lambda: Recent(PREFIXES_A_REPLICA))
        # A call counts as load from the moment it is placed, or a whole burst would go to one replica.
        self._placed: dict[str, tuple[ReplicaID, float]] = {}

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None or not candidate_replicas:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True  # or Ray would spin while all are full
        call_id, now = pending_request.metadata.internal_request_id, time.monotonic()
        self._placed = {key: place for key, place in self._placed.items() if place[1] > now and key != call_id}
        replicas = {one.replica_id: one for one in random.sample(candidate_replicas, len(candidate_replicas))}
        self._forget_all_but(replicas)

        loads = dict.fromkeys(replicas, 0)
        for replica_id, _ in self._placed.values():
            if replica_id in loads:
                loads[replica_id] += 1
        prefixes = pending_request.args[0].prefixes
        held = {replica_id: self._held(replica, prefixes) for replica_id, replica in replicas.items()}
        order = rank(loads, held, self._imbalance)
        self._placed[call_id] = (order[0], now + RESERVATION_SECONDS)
        return [[replicas[replica_id]] for replica_id in order]

    def on_request_routed(self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any) -> None:
        self._sent_to[replica_id].add(pending_request.args[0].prefixes)
        call_id = pending_request.metadata.internal_request_id
        if call_id in self._placed:  # A short call may have been reported complete already.
            self._placed[call_id] = (replica_id, math.inf)

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        self._placed.pop(internal_request_id, None)

    def _held(self, replica: RunningReplica, prefixes: tuple[int, ...]) -> int:
        """How many of the prefixes the replica has seen, by this gateway's record or by its own report."""
        sent, reported = self._sent_to[replica.replica_id], replica.routing_stats.get("prefixes", ())
        for count in range(len(prefixes), 0, -1):
            if prefixes[count - 1] in sent or prefixes[count - 1] in reported:
                return count
        return 0

    def _forget_all_but(self, replicas: dict[ReplicaID, RunningReplica]) -> None:
        for replica_id in self._sent_to.keys() - replicas.keys():
            del self._sent_to[replica_id]
