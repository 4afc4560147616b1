"""A linear-chain CRF on arrays: inference, span decoding, solvers and bagging."""
