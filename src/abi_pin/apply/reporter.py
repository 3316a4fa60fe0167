"""The start of a program that is run in an environment. It writes the facts of its failure to `target`.

Any Python 3 may run it, and it imports nothing before the program has failed.
"""

CODE = r"""
import sys
def _tell(kind, error, trace, target=target):
    import json, linecache, re, sys, traceback, types
    sys.__excepthook__(kind, error, trace)
    def modules_of(thing):
        if isinstance(thing, types.ModuleType):
            return [thing.__name__]
        if isinstance(thing, types.FunctionType):
            return [str(thing.__module__)]
        return [str(each.__module__) for each in (thing if isinstance(thing, type) else type(thing)).__mro__]
    def facts_of(error):
        frames = list(traceback.walk_tb(error.__traceback__))
        name, used = getattr(error, "name", None), []
        facts = {"message": str(error), "is_cause": error.__cause__ is not None}
        facts["error"] = next(each.__name__ for each in type(error).__mro__ if each.__module__ == "builtins")
        facts["frames"] = [(frame.f_code.co_filename, frame.f_code.co_name) for frame, _ in frames]
        if isinstance(error, ModuleNotFoundError) and name:
            facts["module"] = str(name)
        elif isinstance(error, ImportError) and name and getattr(error, "name_from", None):
            facts.update(module=str(name), name=str(error.name_from))
        elif isinstance(error, AttributeError) and name and isinstance(error.obj, types.ModuleType):
            facts.update(module=error.obj.__name__, name=str(name))
        elif isinstance(error, AttributeError) and name:
            used = modules_of(error.obj)
        called = re.match(r"(\w+)[\w.]*\(\) ", str(error))
        for title, module in list(sys.modules.items()) if called else ():
            thing = vars(module).get(called.group(1)) if isinstance(module, types.ModuleType) else None
            function = getattr(thing, "__init__", None) if isinstance(thing, type) else thing
            if title == modules_of(thing)[0]:
                used.append(getattr(function, "__globals__", {}).get("__name__", title))
        for frame, line in frames[-1:]:
            text = linecache.getline(frame.f_code.co_filename, line)
            words = frame.f_code.co_names if not text else re.findall(r"(?<![\w.])\w+", text)
            for scope in (frame.f_globals, frame.f_locals) if not text.strip().startswith("raise") else ():
                used += [each for word in words if word in scope for each in modules_of(scope[word])]
        return dict(facts, used=used)
    chain = [error]
    while (chain[-1].__cause__ or chain[-1].__context__) and len(chain) < 20:
        chain.append(chain[-1].__cause__ or chain[-1].__context__)
    facts = [facts_of(each) for each in chain]
    with open(target, "w") as file:
        json.dump(facts, file)
sys.excepthook = _tell
del _tell, target, sys
"""
