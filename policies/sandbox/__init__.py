"""The sandboxed interpreter, and the policies and priors that run untrusted code in it."""
