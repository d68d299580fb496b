"""The actor options that a Ray deployment's `args` give."""

from brinco.ray.args import Args


def test_actor_options_are_merged_with_the_defaults():
    args = Args(
        model="m",
        device="cuda",
        threads=4,
        ray_actor_options={"memory": 10**9},
        gateway_actor_options={"num_cpus": 1, "resources": {"edge": 1}},
    )
    assert args.replica_options() == {"num_cpus": 4, "num_gpus": 1, "memory": 10**9}
    assert args.gateway_options() == {"num_cpus": 1, "resources": {"node:__internal_head__": 0.001, "edge": 1}}


def test_a_replica_says_which_defaults_an_override_dropped():
    args = Args(model="m", device="cuda", threads=4)
    assert args.missing_resources({"CPU": 4.0, "GPU": 1.0}) == []
    warnings = [warning.split(".")[0] for warning in args.missing_resources({"CPU": 1.0})]
    assert warnings == ["This replica has 1 CPUs, not 4", "This replica has 0 GPUs, not 1"]
    assert Args(model="m").missing_resources({"CPU": 0.5}) == []
