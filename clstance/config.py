"""The settings of each kind of model: a folder's `config.json`, and a recipe's `[model]` table."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from clstance.encoders.source import Source
from clstance.items import Task
from clstance.labels import FRAMES, STANCES

RERANKER = Source(
    name="cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
    revision="1427fd652930e4ba29e8149678df786c240d8825",
)
SENTENCE_ENCODER = Source(
    name="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    revision="e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
)

Fraction = Annotated[float, Field(ge=0, le=1)]
NamedSource = Annotated[
    Source, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]


class BaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    task: ClassVar[Task]

    labels: tuple[str, ...]
    encoder: NamedSource = SENTENCE_ENCODER
    lora_rank: NonNegativeInt = 0  # 0 trains the whole encoder
    fold_spelling: bool = True
    dropout: Fraction = 0.1
    # Calibration: probabilities come from logits / temperature + offsets.
    temperature: PositiveFloat = 1.0
    offsets: list[float] = []
    # Lets a CPU use `mixed` precision by default. Set it only after measuring: int8 suits MiniLM,
    # but not XLM-R base.
    tolerates_int8: bool = False

    @model_validator(mode="after")
    def _labels_fit(self) -> Self:
        if not self.labels or len(set(self.labels)) != len(self.labels):
            raise ValueError(f"labels must be distinct and not empty, not {list(self.labels)}")
        if self.offsets and len(self.offsets) != len(self.labels):
            raise ValueError(f"{len(self.offsets)} offsets for {len(self.labels)} labels")
        return self


class StanceConfig(BaseConfig):
    task: ClassVar[Task] = "stance"

    labels: tuple[str, ...] = STANCES
    # Corrects for class priors in the decision alone; the probabilities stay calibrated.
    decision_weights: dict[str, PositiveFloat] = {}


class ReaderConfig(StanceConfig):
    kind: Literal["reader"] = "reader"
    encoder: NamedSource = RERANKER
    max_tokens: int = Field(320, ge=16)  # of the claim and its passages together
    claim_last: bool = False  # the order in which NLI models were trained
    ranker_width: PositiveInt = 64
    # The ranker answers "unrelated" by itself when it is at least this sure.
    settle_threshold: Fraction | None = None
    # A shorter document is always read: it costs little, and may share no word with its claim.
    settle_min_tokens: NonNegativeInt = 80


class MemnetConfig(StanceConfig):
    kind: Literal["memnet"] = "memnet"
    vector_files: list[Path] = []  # in place of the encoder's word table
    max_passages: PositiveInt | None = None
    lstm_width: PositiveInt = 300
    cnn_maps: PositiveInt = 100
    cnn_window: PositiveInt = 5
    hidden_width: NonNegativeInt = 0  # 0 is the paper's plain softmax layer
    word_dropout: Fraction = 0.1
    claim_dropout: Fraction = 0.5  # of a pair's claim vectors, whole, before the classifier


class FramingConfig(BaseConfig):
    task: ClassVar[Task] = "framing"

    kind: Literal["framing"] = "framing"
    labels: tuple[str, ...] = FRAMES
    pooling: Literal["first", "mean"] = "mean"
    max_tokens: int = Field(256, ge=16)  # of the title, and of each window of the body
    max_windows: PositiveInt = 8
    one_input: bool = False
    threshold: Fraction = 0.5
    thresholds: dict[str, Fraction] = {}  # by language


ModelConfig = Annotated[ReaderConfig | MemnetConfig | FramingConfig, Field(discriminator="kind")]
