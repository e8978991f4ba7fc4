from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ServingConf(_message.Message):
    __slots__ = ("feed_var", "fetch_var")
    class Variable(_message.Message):
        __slots__ = ("name", "alias_name")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ALIAS_NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        alias_name: str
        def __init__(self, name: _Optional[str] = ..., alias_name: _Optional[str] = ...) -> None: ...
    FEED_VAR_FIELD_NUMBER: _ClassVar[int]
    FETCH_VAR_FIELD_NUMBER: _ClassVar[int]
    feed_var: _containers.RepeatedCompositeFieldContainer[ServingConf.Variable]
    fetch_var: _containers.RepeatedCompositeFieldContainer[ServingConf.Variable]
    def __init__(self, feed_var: _Optional[_Iterable[_Union[ServingConf.Variable, _Mapping]]] = ..., fetch_var: _Optional[_Iterable[_Union[ServingConf.Variable, _Mapping]]] = ...) -> None: ...
