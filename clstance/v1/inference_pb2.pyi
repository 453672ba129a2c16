from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StanceRequest(_message.Message):
    __slots__ = ("items", "model", "max_evidence")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MAX_EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[StanceItem]
    model: str
    max_evidence: int
    def __init__(self, items: _Optional[_Iterable[_Union[StanceItem, _Mapping]]] = ..., model: _Optional[str] = ..., max_evidence: _Optional[int] = ...) -> None: ...

class StanceItem(_message.Message):
    __slots__ = ("id", "claim", "document")
    ID_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    DOCUMENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    claim: str
    document: str
    def __init__(self, id: _Optional[str] = ..., claim: _Optional[str] = ..., document: _Optional[str] = ...) -> None: ...

class StanceResponse(_message.Message):
    __slots__ = ("results", "model", "model_version", "labels")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[StanceResult]
    model: str
    model_version: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, results: _Optional[_Iterable[_Union[StanceResult, _Mapping]]] = ..., model: _Optional[str] = ..., model_version: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class StanceResult(_message.Message):
    __slots__ = ("id", "stance", "probabilities", "evidence", "truncated", "error")
    class ProbabilitiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    STANCE_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: str
    stance: str
    probabilities: _containers.ScalarMap[str, float]
    evidence: _containers.RepeatedCompositeFieldContainer[Evidence]
    truncated: bool
    error: Error
    def __init__(self, id: _Optional[str] = ..., stance: _Optional[str] = ..., probabilities: _Optional[_Mapping[str, float]] = ..., evidence: _Optional[_Iterable[_Union[Evidence, _Mapping]]] = ..., truncated: bool = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Evidence(_message.Message):
    __slots__ = ("text", "score", "start", "end")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    text: str
    score: float
    start: int
    end: int
    def __init__(self, text: _Optional[str] = ..., score: _Optional[float] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class FramingRequest(_message.Message):
    __slots__ = ("items", "model")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[FramingItem]
    model: str
    def __init__(self, items: _Optional[_Iterable[_Union[FramingItem, _Mapping]]] = ..., model: _Optional[str] = ...) -> None: ...

class FramingItem(_message.Message):
    __slots__ = ("id", "title", "body", "language")
    ID_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    id: str
    title: str
    body: str
    language: str
    def __init__(self, id: _Optional[str] = ..., title: _Optional[str] = ..., body: _Optional[str] = ..., language: _Optional[str] = ...) -> None: ...

class FramingResponse(_message.Message):
    __slots__ = ("results", "model", "model_version", "labels")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[FramingResult]
    model: str
    model_version: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, results: _Optional[_Iterable[_Union[FramingResult, _Mapping]]] = ..., model: _Optional[str] = ..., model_version: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class FramingResult(_message.Message):
    __slots__ = ("id", "frames", "probabilities", "truncated", "error")
    class ProbabilitiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: str
    frames: _containers.RepeatedScalarFieldContainer[str]
    probabilities: _containers.ScalarMap[str, float]
    truncated: bool
    error: Error
    def __init__(self, id: _Optional[str] = ..., frames: _Optional[_Iterable[str]] = ..., probabilities: _Optional[_Mapping[str, float]] = ..., truncated: bool = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class CrossStanceRequest(_message.Message):
    __slots__ = ("claims", "documents", "model", "max_evidence")
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MAX_EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    claims: _containers.RepeatedScalarFieldContainer[str]
    documents: _containers.RepeatedScalarFieldContainer[str]
    model: str
    max_evidence: int
    def __init__(self, claims: _Optional[_Iterable[str]] = ..., documents: _Optional[_Iterable[str]] = ..., model: _Optional[str] = ..., max_evidence: _Optional[int] = ...) -> None: ...

class CrossStanceResponse(_message.Message):
    __slots__ = ("results", "model", "model_version", "labels")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[CrossStanceResult]
    model: str
    model_version: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, results: _Optional[_Iterable[_Union[CrossStanceResult, _Mapping]]] = ..., model: _Optional[str] = ..., model_version: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class CrossStanceResult(_message.Message):
    __slots__ = ("claim_index", "document_index", "result")
    CLAIM_INDEX_FIELD_NUMBER: _ClassVar[int]
    DOCUMENT_INDEX_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    claim_index: int
    document_index: int
    result: StanceResult
    def __init__(self, claim_index: _Optional[int] = ..., document_index: _Optional[int] = ..., result: _Optional[_Union[StanceResult, _Mapping]] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models", "limits")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelInfo]
    limits: Limits
    def __init__(self, models: _Optional[_Iterable[_Union[ModelInfo, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "task", "version", "labels", "is_default")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    IS_DEFAULT_FIELD_NUMBER: _ClassVar[int]
    name: str
    task: str
    version: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    is_default: bool
    def __init__(self, name: _Optional[str] = ..., task: _Optional[str] = ..., version: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., is_default: bool = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("claim_chars", "document_chars", "message_bytes", "message_items", "stream_buffer_bytes")
    CLAIM_CHARS_FIELD_NUMBER: _ClassVar[int]
    DOCUMENT_CHARS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_ITEMS_FIELD_NUMBER: _ClassVar[int]
    STREAM_BUFFER_BYTES_FIELD_NUMBER: _ClassVar[int]
    claim_chars: int
    document_chars: int
    message_bytes: int
    message_items: int
    stream_buffer_bytes: int
    def __init__(self, claim_chars: _Optional[int] = ..., document_chars: _Optional[int] = ..., message_bytes: _Optional[int] = ..., message_items: _Optional[int] = ..., stream_buffer_bytes: _Optional[int] = ...) -> None: ...
