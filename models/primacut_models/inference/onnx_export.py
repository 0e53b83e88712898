"""Exports a program for the CPU. Arguments: program, model path, [backbone directory]."""

import logging
import re
import sys
import warnings
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxscript.optimizer import optimize

from primacut_models.inference.programs import build_export_signature, build_program


def export_program(name: str, model_path: Path, backbone_directory: Path | None = None) -> None:
    example_inputs, dynamic_shapes, float_module_pattern = build_export_signature(name)
    exported = torch.onnx.export(
        build_program(name, backbone_directory),
        example_inputs,
        dynamic_shapes=dynamic_shapes,
        opset_version=20,
        verbose=False,
    )
    assert exported is not None
    # Only constants are quantized, and by default a slice of a large weight is not folded to one.
    optimize(exported.model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    model = exported.model_proto
    # The quantizer transposes some weights, and then rejects the shapes that were recorded.
    del model.graph.value_info[:]
    float_node_names = [
        node.name
        for node in model.graph.node
        for entry in node.metadata_props
        if entry.key == "namespace"
        and float_module_pattern
        and re.search(float_module_pattern, entry.value)
    ]
    quantize_dynamic(
        model,
        model_path,
        op_types_to_quantize=["MatMul"],
        nodes_to_exclude=float_node_names,
        per_channel=True,
        # Seven-bit weights cannot overflow AVX2's 16-bit sums, so one model is right on every CPU.
        reduce_range=True,
        weight_type=QuantType.QInt8,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    export_program(sys.argv[1], *map(Path, sys.argv[2:]))
