"""The application builder. The options given here are defaults, which a config file's `deployments` override."""

from ray import serve
from ray.serve.config import RequestRouterConfig

from brinco.ray.args import Args
from brinco.ray.gateway import Gateway
from brinco.ray.replica import Replica

__all__ = ["Args", "build_app"]


def build_app(args: Args) -> serve.Application:
    """A Gateway in front of Replicas."""
    args = Args.model_validate(args)
    replicas = serve.deployment(
        ray_actor_options=args.replica_options(),
        max_ongoing_requests=32,
        max_queued_requests=1024,
        health_check_period_s=5,
        request_router_config=RequestRouterConfig(
            request_router_class="brinco.ray.router:PrefixRouter",
            request_router_kwargs={"imbalance": args.imbalance},
            request_routing_stats_period_s=1,
        ),
    )(Replica)
    gateway = serve.deployment(
        ray_actor_options=args.gateway_options(),
        max_ongoing_requests=4096,
        graceful_shutdown_timeout_s=300,
    )(Gateway)
    return gateway.bind(args, replicas.bind(args.model_copy(update={"api_keys": []})))
