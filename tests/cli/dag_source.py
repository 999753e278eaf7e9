import ast


def calls(source, name):
    """The literal arguments of each call of that name."""
    found = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call) and node.func.id == name]
    return [{k.arg: ast.literal_eval(k.value) for k in call.keywords if k.arg != "start_date"} for call in found]
