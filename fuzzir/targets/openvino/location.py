"""Finds the transformation after which a model gives wrong results."""

from fuzzir.targets.openvino.script import WITHOUT_CONVERTER

# The case runs on Model.evaluate. The plugin saves the model after each of its passes, and each
# trial evaluates one of those in the place of the case's own.
FIRST_WRONG_PASS = f"""\
import glob
import tempfile

{WITHOUT_CONVERTER}
evaluate = ov.Model.evaluate


def save_each_pass():
    def compile_(model, outputs, inputs):
        os.environ["OV_ENABLE_SERIALIZE_TRACING"] = "1"
        ov.Core().compile_model(model, "CPU", CONFIG)
        os._exit(0)

    ov.Model.evaluate = compile_
    return passes()


def passes_as(path):
    def instead(model, outputs, inputs):
        try:
            return evaluate(ov.Core().read_model(path), outputs, inputs)
        except RuntimeError:
            os._exit(0)  # It holds one of the plugin's own operators, and so shows nothing.

    ov.Model.evaluate = instead
    return passes()


def contents(path):
    with open(path, "rb") as graph, open(path[:-3] + "bin", "rb") as weights:
        return graph.read(), weights.read()


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    in_child(save_each_pass)
    # A file is named for its model, its turn and its pass. The later models are subgraphs.
    paths, before = sorted(glob.glob("*.xml"), key=lambda name: int(name.split("_")[1])), None
    for path in [each for each in paths if each.split("_")[0] == paths[0].split("_")[0]]:
        if contents(path) != before and not in_child(lambda: passes_as(path)):
            answer(path[:-4].replace("::", "_").rpartition("_")[2] if before else "")
            break
        before = contents(path)
"""
