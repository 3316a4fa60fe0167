from abi_pin import runtime


def increment(value):
    return runtime.load("toyext", "core").handle.toyext_increment(value)
