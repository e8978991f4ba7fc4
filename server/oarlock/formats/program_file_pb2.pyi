from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ProgramFile(_message.Message):
    __slots__ = ("blocks", "writer_version", "op_versions")
    class Number(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: int
        def __init__(self, value: _Optional[int] = ...) -> None: ...
    class OpVersion(_message.Message):
        __slots__ = ("op_type", "revision")
        OP_TYPE_FIELD_NUMBER: _ClassVar[int]
        REVISION_FIELD_NUMBER: _ClassVar[int]
        op_type: str
        revision: ProgramFile.Number
        def __init__(self, op_type: _Optional[str] = ..., revision: _Optional[_Union[ProgramFile.Number, _Mapping]] = ...) -> None: ...
    class OpVersions(_message.Message):
        __slots__ = ("entries",)
        ENTRIES_FIELD_NUMBER: _ClassVar[int]
        entries: _containers.RepeatedCompositeFieldContainer[ProgramFile.OpVersion]
        def __init__(self, entries: _Optional[_Iterable[_Union[ProgramFile.OpVersion, _Mapping]]] = ...) -> None: ...
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    WRITER_VERSION_FIELD_NUMBER: _ClassVar[int]
    OP_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    writer_version: ProgramFile.Number
    op_versions: ProgramFile.OpVersions
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., writer_version: _Optional[_Union[ProgramFile.Number, _Mapping]] = ..., op_versions: _Optional[_Union[ProgramFile.OpVersions, _Mapping]] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("index", "parent", "variables", "ops")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    index: int
    parent: int
    variables: _containers.RepeatedCompositeFieldContainer[Variable]
    ops: _containers.RepeatedCompositeFieldContainer[Op]
    def __init__(self, index: _Optional[int] = ..., parent: _Optional[int] = ..., variables: _Optional[_Iterable[_Union[Variable, _Mapping]]] = ..., ops: _Optional[_Iterable[_Union[Op, _Mapping]]] = ...) -> None: ...

class Op(_message.Message):
    __slots__ = ("inputs", "outputs", "type", "attributes")
    class Slot(_message.Message):
        __slots__ = ("name", "variables")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VARIABLES_FIELD_NUMBER: _ClassVar[int]
        name: str
        variables: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., variables: _Optional[_Iterable[str]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Op.Slot]
    outputs: _containers.RepeatedCompositeFieldContainer[Op.Slot]
    type: str
    attributes: _containers.RepeatedCompositeFieldContainer[Attribute]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Op.Slot, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Op.Slot, _Mapping]]] = ..., type: _Optional[str] = ..., attributes: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("name", "type", "int32_value", "float32_value", "text", "int32_values", "float32_values", "texts", "flag", "flags", "block", "int64_value", "blocks", "int64_values", "float64_values", "variable", "variables", "float64_value", "scalar", "scalars")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    INT32_VALUE_FIELD_NUMBER: _ClassVar[int]
    FLOAT32_VALUE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INT32_VALUES_FIELD_NUMBER: _ClassVar[int]
    FLOAT32_VALUES_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    INT64_VALUE_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    INT64_VALUES_FIELD_NUMBER: _ClassVar[int]
    FLOAT64_VALUES_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    FLOAT64_VALUE_FIELD_NUMBER: _ClassVar[int]
    SCALAR_FIELD_NUMBER: _ClassVar[int]
    SCALARS_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: int
    int32_value: int
    float32_value: float
    text: bytes
    int32_values: _containers.RepeatedScalarFieldContainer[int]
    float32_values: _containers.RepeatedScalarFieldContainer[float]
    texts: _containers.RepeatedScalarFieldContainer[bytes]
    flag: bool
    flags: _containers.RepeatedScalarFieldContainer[bool]
    block: int
    int64_value: int
    blocks: _containers.RepeatedScalarFieldContainer[int]
    int64_values: _containers.RepeatedScalarFieldContainer[int]
    float64_values: _containers.RepeatedScalarFieldContainer[float]
    variable: str
    variables: _containers.RepeatedScalarFieldContainer[str]
    float64_value: float
    scalar: Scalar
    scalars: _containers.RepeatedCompositeFieldContainer[Scalar]
    def __init__(self, name: _Optional[str] = ..., type: _Optional[int] = ..., int32_value: _Optional[int] = ..., float32_value: _Optional[float] = ..., text: _Optional[bytes] = ..., int32_values: _Optional[_Iterable[int]] = ..., float32_values: _Optional[_Iterable[float]] = ..., texts: _Optional[_Iterable[bytes]] = ..., flag: _Optional[bool] = ..., flags: _Optional[_Iterable[bool]] = ..., block: _Optional[int] = ..., int64_value: _Optional[int] = ..., blocks: _Optional[_Iterable[int]] = ..., int64_values: _Optional[_Iterable[int]] = ..., float64_values: _Optional[_Iterable[float]] = ..., variable: _Optional[str] = ..., variables: _Optional[_Iterable[str]] = ..., float64_value: _Optional[float] = ..., scalar: _Optional[_Union[Scalar, _Mapping]] = ..., scalars: _Optional[_Iterable[_Union[Scalar, _Mapping]]] = ...) -> None: ...

class Scalar(_message.Message):
    __slots__ = ("type", "flag", "integer", "real", "complex")
    class Complex(_message.Message):
        __slots__ = ("real", "imag")
        REAL_FIELD_NUMBER: _ClassVar[int]
        IMAG_FIELD_NUMBER: _ClassVar[int]
        real: float
        imag: float
        def __init__(self, real: _Optional[float] = ..., imag: _Optional[float] = ...) -> None: ...
    TYPE_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    COMPLEX_FIELD_NUMBER: _ClassVar[int]
    type: int
    flag: bool
    integer: int
    real: float
    complex: Scalar.Complex
    def __init__(self, type: _Optional[int] = ..., flag: _Optional[bool] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., complex: _Optional[_Union[Scalar.Complex, _Mapping]] = ...) -> None: ...

class Variable(_message.Message):
    __slots__ = ("name", "type", "persistable")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    PERSISTABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: VariableType
    persistable: bool
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[VariableType, _Mapping]] = ..., persistable: _Optional[bool] = ...) -> None: ...

class VariableType(_message.Message):
    __slots__ = ("kind", "selected_rows", "tensor", "tensor_array")
    class Sequences(_message.Message):
        __slots__ = ("tensor", "lod_level")
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        LOD_LEVEL_FIELD_NUMBER: _ClassVar[int]
        tensor: TensorType
        lod_level: int
        def __init__(self, tensor: _Optional[_Union[TensorType, _Mapping]] = ..., lod_level: _Optional[int] = ...) -> None: ...
    KIND_FIELD_NUMBER: _ClassVar[int]
    SELECTED_ROWS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    TENSOR_ARRAY_FIELD_NUMBER: _ClassVar[int]
    kind: int
    selected_rows: TensorType
    tensor: VariableType.Sequences
    tensor_array: VariableType.Sequences
    def __init__(self, kind: _Optional[int] = ..., selected_rows: _Optional[_Union[TensorType, _Mapping]] = ..., tensor: _Optional[_Union[VariableType.Sequences, _Mapping]] = ..., tensor_array: _Optional[_Union[VariableType.Sequences, _Mapping]] = ...) -> None: ...

class TensorType(_message.Message):
    __slots__ = ("dtype", "dims", "unranked")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    DIMS_FIELD_NUMBER: _ClassVar[int]
    UNRANKED_FIELD_NUMBER: _ClassVar[int]
    dtype: int
    dims: _containers.RepeatedScalarFieldContainer[int]
    unranked: bool
    def __init__(self, dtype: _Optional[int] = ..., dims: _Optional[_Iterable[int]] = ..., unranked: _Optional[bool] = ...) -> None: ...
