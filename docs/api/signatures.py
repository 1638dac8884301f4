"""For the docs site: `fit` and its like get their signature and docstring from a dataclass, when they are imported."""

import inspect

import griffe


class RuntimeSignatures(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        if any(decorator.callable_path.endswith("takes") for decorator in func.decorators):
            function = griffe.dynamic_import(func.path)
            func.docstring = griffe.Docstring(function.__doc__, parent=func, parser="google")
            func.docstring.parser_options = {"warn_missing_types": False}
            func.parameters = griffe.Parameters(*map(_parameter, inspect.signature(function).parameters.values()))


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    return griffe.Parameter(parameter.name, kind=griffe.ParameterKind[parameter.kind.name.lower()], default=default)
