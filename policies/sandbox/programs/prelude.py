# Runs before every program. The interpreter cannot pause inside a built-in's `key=`, `map` or `filter`,
# so these versions call the function first. The program shares these globals, hence the prefix.
_host_min, _host_max, _host_sorted, _host_next = min, max, sorted, next


def _host_pick(choose, args, key, options):
    if key is None:
        return choose(*args, **options)
    items = list(args[0] if len(args) == 1 else args)
    keys = [key(item) for item in items]
    return items[keys.index(choose(keys))] if items else choose(items, **options)


def min(*args, key=None, **options):
    return _host_pick(_host_min, args, key, options)


def max(*args, key=None, **options):
    return _host_pick(_host_max, args, key, options)


def sorted(items, key=None, reverse=False):
    items = list(items)
    keys = items if key is None else [key(item) for item in items]
    return [items[i] for i in _host_sorted(range(len(items)), key=lambda i: keys[i], reverse=reverse)]


def map(function, *columns):
    return [function(*row) for row in zip(*columns)]


def filter(function, items):
    return [item for item in items if (item if function is None else function(item))]


def next(items, *default):
    # Generator expressions are lists here, and so are the results of the two functions above.
    if isinstance(items, list):
        return items.pop(0) if items else _host_next(iter(items), *default)
    return _host_next(items, *default)


def _host_f(x):
    return _host_evaluate(list(x))


def history():
    return _host_history()


def evaluate_batch(points):
    return _host_evaluate_batch([list(x) for x in points])


def project(x):
    return _host_project(list(x))


def get_task():
    return _host_task()
