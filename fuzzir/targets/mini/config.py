"""The weights of what is drawn for the mini compiler alone.

They read as those in `fuzzir.generate.config` do.
"""

from fuzzir.generate.config import Profile


class Options:
    # A level above 0 costs about ten cases at level 0, and mostly tests LLVM.
    llvm_optimises = 0.03  # divided by the number of operators
    llvm_levels = {1: 1, 2: 2, 3: 1}
    generic_cpu = 0.12
    round_trip = 0.15  # divided by the number of operators
    small_groups = 0.15
    pass_all_tuple_fields = 0.35
    # It costs a sixth of a case. A failing case gets it in triage.
    verify_each = 0.35


class Spelling:
    shuffled_functions = 0.5
    defaults_left_out = 0.45


class Passes:
    own_order = 0.4
    shuffled = 0.3
    each_kept_when_shuffled = 0.6
    edit_removes = 0.7  # and otherwise it inserts
    plan_memory = 0.6


class Schedules:
    # Tails and bounds are hardest where kernels are irregular, or sizes unknown.
    with_kernels = 0.6
    with_symbolic_sizes = 0.45
    otherwise = 0.3
    kinds = {"random steps": 1, "recipe": 3, "every block": 1}
    kinds_with_kernels = {"random steps": 1, "recipe": 1, "every block": 3}
    # The same few steps for several blocks in a row, as an automatic scheduler takes them.
    recipes = {
        "split vectorize": 2,
        "fuse split vectorize": 1,
        "fuse split": 1,
        "split unroll": 1,
        "split rfactor": 1,
        "split rfactor vectorize": 1,
        "split split reorder": 1,
        "split compute_at": 1,
    }
    recipe_loops = {-1: 2, 0: 1, 1: 1}  # the one that a recipe splits or fuses
    factors = {2: 1, 3: 1, 4: 2, 5: 1, 6: 1, 8: 1}
    moves_to_other_block = 0.3
    each_primitive_on_every_block = 0.4
    random_steps_after_every_block = 0.5
    fold_steps = {"reorder": 2, "rfactor": 1}


class Profiles:
    """One for each of the mini compiler's own focused generators."""

    hazards = Profile(14, ("int32", "int32", "float32"))
    folds = Profile(6, ("float32", "float32", "float64", "int32"))
    recurrences = Profile(4, ("int32",), symbolic=0)
    copies = Profile(6, most_elements=24, symbolic=0)
    kernel_gradient = Profile(10, ("float32", "float64"), most_elements=12, symbolic=0.3)


class KernelGradients:
    kernels = {"stages": 4, "hazards": 2, "gather": 2, "scan": 2, "rows": 4}
    tensor_expressions = 0.9  # the kernel keeps to the form that has a gradient, but for a quirk
    second_kernel = 0.2


class Hazards:
    quirks = {
        # A buffer is written again: afresh, from itself, or at places that meet.
        ("overwrite",): 3,
        ("overwrite", "update"): 2,
        ("overwrite", "update", "odd stores"): 4,
        ("overwrite", "guards"): 1,
        ("two stores",): 2,
        ("two stores", "turned stores"): 2,
        ("odd loads",): 2,
        ("odd inits",): 1,
        ("odd folds",): 2,
        ("guards", "short reductions"): 1,
        ("shared loops",): 2,
        ("shuffled loops",): 1,
        ("early output",): 1,
        ("early output", "odd loads"): 2,
    }
    # How often a quirk that the kernel was given shows at a place where it could.
    shows = {
        "overwrite": 0.6,
        "update": 0.8,
        "odd stores": 0.8,
        "guards": 0.8,
        "two stores": 0.6,
        "turned stores": 0.5,
        "odd loads": 0.6,
        "odd inits": 0.6,
        "odd folds": 0.6,
        "short reductions": 0.4,
        "shared loops": 0.6,
        "shuffled loops": 0.6,
        "early output": 0.6,
    }
    odd_load_beside_update = 0.3
    second_set_of_quirks = 0.5
    early_stages_with_overwrite = {2: 1, 3: 2}
    reduces_for_quirk = 0.7  # a stage, if some quirk needs a reduction
    reduces = 0.25
    reduction_axes = {1: 2, 2: 1}
    folds = {"add": 3, "multiply": 1, "maximum": 1}
    stray_quirk = 0.03  # one that the kernel was not given
    odd_store_in_reduction = 0.3
    transposed_point = 0.15
    each_reduction_axis_used = 0.8
    each_unread_buffer_read = 0.7
    extra_load = 0.3


class Folds:
    updates = {
        "sum": 1,
        "product": 4,
        "maximum": 1,
        "doubled": 2,
        "alternating": 1,
        "own added twice": 1,
        "own in product": 1,
    }
    row_folds = {"add": 2, "multiply": 1, "maximum": 1}
    has_init = 0.7
    scan_writes_two_buffers = 0.3
    scan_along_each_axis = 0.6
    scan_reads_mirrored = 0.3


class Copies:
    regrouped = 0.7
    extra_axis = 0.3
    second_input = 0.3
    through_bool = 0.15
    second_store = 0.15
    in_order = 0.25
