# Runs after the prelude, before a specialist's program.
def suggest(pending=()):
    return _host_suggest([list(x) for x in pending])


def predict(x):
    return _host_predict(list(x))
