"""The protocol: one TOML file that says what a study compares, on which venues, and how it decides."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from depthcast.methods.arguments import MethodName
from depthcast.methods.published.fusion import LOG_P_ARMS, FusionArm
from depthcast.methods.published.shared_run import published_method
from depthcast.scoring.episodes import STRIDES
from depthcast.scoring.scores import ERROR_BAR_SCORES, MEANINGS
from depthcast.scoring.statistics import Comparison, Interval, Verdict
from depthcast.study.records import require_version
from depthcast.support.errors import InputError
from depthcast.synthetic.capture import FIRST_TRAINING_SEED

MAX_VENUES = 10_000
_OWN_REGIONS = ("observed", "unobserved")  # those of `evaluate`, which the CAJU-3D reports do not have

Role = Literal["fit", "confirm", "describe", "protected"]
# These names become parts of file names.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class StudySettings(_Section):
    steps: int = Field(default=100, ge=0, le=100_000)
    short_steps: int = Field(default=10, ge=0)
    lift_scale: Literal[1, 2] = 1
    sh_degree: int = Field(default=0, ge=0, le=3)
    near_px: float = Field(default=8.0, ge=0)
    no_hit_m: float = Field(default=2.3736329, gt=1e-6, lt=1e9)
    encoder: Literal["lift", "depthsplat"] = "lift"
    gate: bool = False
    jepa: str | None = None
    threads: int = Field(default=1, ge=1, le=1024)


class Source(_Section):
    """Where venues come from: `captures` on disk, or rooms generated from `seeds`."""

    name: Name
    captures: str | None = None
    pattern: str = "*"
    reader: dict[str, Any] = {}
    venues: str | None = None  # a table of scans and venues
    require_venue: bool = False
    seeds: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(lt=FIRST_TRAINING_SEED)]] | None = None
    size: tuple[Annotated[int, Field(ge=16, le=2048)], Annotated[int, Field(ge=16, le=2048)]] = (160, 128)
    sensor: Literal["exact", "lidar", "structured-light", "time-of-flight", "stereo"] | None = None
    crop: bool | None = None
    truth: Literal["measured", "reference"] = "measured"
    strides: list[Annotated[int, Field(ge=1, le=1000)]] = Field(default=list(STRIDES), min_length=1)
    exclude: list[str] = []

    @model_validator(mode="after")
    def _check(self) -> "Source":
        if (self.captures is None) == (self.seeds is None):
            raise ValueError("give either captures or seeds")
        if self.seeds and self.venues:
            raise ValueError("a table of venues is for captures, not for seeds")
        if self.seeds and not 0 <= self.seeds[1] - self.seeds[0] < MAX_VENUES:
            raise ValueError(f"seeds is [first, last], and may span up to {MAX_VENUES:,} venues")
        return self

    @property
    def cropped(self) -> bool:
        return self.captures is not None if self.crop is None else self.crop


class Cohort(_Section):
    name: Name
    role: Role
    source: Name
    count: int | None = Field(default=None, ge=1, le=MAX_VENUES)
    venues: list[str] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _check(self) -> "Cohort":
        if self.count and self.venues:
            raise ValueError("give count or venues, not both")
        return self


class Arm(_Section):
    name: Name
    method: MethodName | None = None
    action: Literal["OFF", "SHORT", "FULL"] | None = None
    fusion: FusionArm | None = None
    entry_point: str | None = None
    predictions: str | None = None
    options: dict[str, Any] = {}
    files: list[str] = []
    trained_on: list[str] = []

    @model_validator(mode="after")
    def _check(self) -> "Arm":
        kinds = (self.method, self.action, self.fusion, self.entry_point, self.predictions)
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("give exactly one of method, action, fusion, entry_point and predictions")
        if self.options and not (self.method or self.entry_point):
            raise ValueError("only a method or an entry_point takes options")
        return self

    @property
    def shares_state(self) -> bool:
        """Whether the episode's one TTT run gives this arm, so that it costs nothing more."""
        return bool(self.action or self.fusion or (self.method and not self.options and published_method(self.method)))

    @property
    def is_users(self) -> bool:
        return bool(self.entry_point or self.predictions)


class Contrast(_Section):
    a: Name
    b: Name
    cohorts: list[Name] = Field(min_length=1)
    name: Name | None = None
    region: Literal["all", "near", "far", "covered", "uncovered", "observed", "unobserved"] = "all"
    score: Literal[tuple(MEANINGS)] = "absrel"  # type: ignore[valid-type]

    @model_validator(mode="before")
    @classmethod
    def _split_score(cls, table: Any) -> Any:
        """`evaluate` puts the region before the score, as in observed_absrel."""
        region, _, score = str(table.get("score")).partition("_") if isinstance(table, dict) else ("", "", "")
        return table | {"region": region, "score": score} if region in _OWN_REGIONS and "region" not in table else table

    @property
    def is_published(self) -> bool:
        """Whether it takes a score that every arm gets anyway."""
        return self.score == "absrel" and self.region not in _OWN_REGIONS


class Rule(_Section):
    outcome: Name
    verdicts: dict[Name, list[Verdict]] = {}
    positive: list[Name] = []

    @property
    def contrasts(self) -> list[str]:
        return [*self.verdicts, *self.positive]


class Exclusion(_Section):
    venue: str
    reason: str = Field(min_length=1)


class Protocol(_Section):
    version: int
    name: str = Field(min_length=1, max_length=200)
    question: str = ""
    seed: int = 0
    interval: Interval = "studentised"
    ledger: str | None = None
    reuse: list[str] = []
    files: list[str] = []
    settings: StudySettings = StudySettings()
    sources: list[Source] = Field(min_length=1)
    cohorts: list[Cohort] = Field(min_length=1)
    arms: list[Arm] = Field(min_length=1)
    contrasts: list[Contrast] = []
    rules: list[Rule] = []
    exclusions: list[Exclusion] = []

    @model_validator(mode="after")
    def _check_references(self) -> "Protocol":
        sources = _distinct("source", (source.name for source in self.sources))
        arms = _distinct("arm", (arm.name for arm in self.arms))
        _distinct("cohort", (cohort.name for cohort in self.cohorts))
        _distinct("contrast", (contrast.name for contrast in self.contrasts if contrast.name))
        _require_known("source", (cohort.source for cohort in self.cohorts), sources)
        for contrast in self.contrasts:
            _require_known("arm", (contrast.a, contrast.b), arms)
            _require_known("cohort that may be opened", contrast.cohorts, self.named("fit", "confirm", "describe"))
        for arm in self.arms:
            if arm.name in self.arms_with_error_bars and (
                arm.shares_state or (arm.method and published_method(arm.method))
            ):
                raise ValueError(f"a contrast scores the error bars of the arm {arm.name}, which has none")
        confirming = self.named("confirm")
        deciding = [c.name for c in self.contrasts if c.name and len(c.cohorts) == 1 and c.cohorts[0] in confirming]
        for rule in self.rules:
            _require_known("contrast on one confirmation cohort", rule.contrasts, deciding)
        if self.fits_tables and not self.named("fit"):
            raise ValueError('a fusion arm needs a cohort with role = "fit"')
        return self

    def named(self, *roles: Role) -> list[str]:
        return [cohort.name for cohort in self.cohorts if cohort.role in roles]

    def cohort(self, name: str) -> Cohort:
        return next(cohort for cohort in self.cohorts if cohort.name == name)

    def source_of(self, cohort: str) -> Source:
        return next(source for source in self.sources if source.name == self.cohort(cohort).source)

    @property
    def fits_tables(self) -> bool:
        return any(arm.fusion for arm in self.arms)

    @property
    def arms_with_error_bars(self) -> set[str]:
        """Those that must give them, because a contrast scores them."""
        return {name for each in self.contrasts if each.score in ERROR_BAR_SCORES for name in (each.a, each.b)}

    @property
    def needs_log_p(self) -> bool:
        return any(arm.fusion in LOG_P_ARMS for arm in self.arms)


def _distinct(kind: str, names: Iterable[str]) -> list[str]:
    listed = list(names)
    for name, count in Counter(name.lower() for name in listed).items():
        if count > 1:
            raise ValueError(f"there is more than one {kind} named {name!r}")
    return listed


def _require_known(kind: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} named {name!r} (there are: {', '.join(known) or 'none'})")


def parse_protocol(text: str, origin: object) -> Protocol:
    try:
        table = tomllib.loads(text.removeprefix("\ufeff"))  # the mark that Windows editors put first
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}. Correct that line.") from None
    require_version(table, origin)
    try:
        return Protocol.model_validate(table)
    except ValidationError as error:
        faults = "; ".join(_fault(each["loc"], each["msg"]) for each in error.errors()[:5])
        raise InputError(f"{origin} cannot be used. {faults}. Correct it: docs/studies.md lists the keys.") from None


def _fault(location: tuple[int | str, ...], message: str) -> str:
    place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in location)
    message = message.removeprefix("Value error, ").replace("Extra inputs are not permitted", "no such key")
    return f"In {place}: {message}" if place else message[0].upper() + message[1:]


def branch(rules: Sequence[Rule], comparisons: Mapping[str, Comparison]) -> str | None:
    """The outcome of the first rule whose conditions all hold; NOT_ESTABLISHED if none; None without rules."""
    for rule in rules:
        verdicts_hold = all(comparisons[name].verdict in allowed for name, allowed in rule.verdicts.items())
        if verdicts_hold and all((comparisons[name].mean or 0) > 0 for name in rule.positive):
            return rule.outcome
    return "NOT_ESTABLISHED" if rules else None
