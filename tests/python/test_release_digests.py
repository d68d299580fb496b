"""Later code computes the bits that the last release did. docs/testing.md says when a digest may change."""

import pytest
import release_outputs
from release_support import recorded

DIGESTS = recorded("digests")


@pytest.mark.parametrize("arguments", DIGESTS["check"])
def test_the_digest_of_check(brinco, arguments):
    assert release_outputs.check_digests(brinco, arguments) == DIGESTS["check"][arguments]


@pytest.mark.parametrize("arguments", DIGESTS["exact_test"])
def test_the_digest_of_the_exactness_test(build_dir, arguments):
    assert release_outputs.exact_test_digest(build_dir, arguments) == DIGESTS["exact_test"][arguments]
