"""Build settings in terms that hold for every release, with an account of what was changed and why.

Lengths are always max_input_len and max_seq_len, and the cache is always kv_cache_type.
"""

from trtdoctor.rebuild.results import Action, Change
from trtdoctor.rebuild.tables import Form, Line, Value, form_of
from trtdoctor.repair.refusal import bad_option
from trtdoctor.results import Finding

DTYPES = ("float16", "bfloat16", "float32")
# What the checkpoint fixes, under the names that the converters give it.
CONVERSION = {
    "dtype": Form("text", None, " ".join(DTYPES)),
    "tp_size": Form("int", 1),
    "pp_size": Form("int", 1),
    "cp_size": Form("int", 1),
    "moe_ep_size": Form("int", 1),
    "quant_algo": Form("text"),
    "kv_cache_quant_algo": Form("text"),
    "group_size": Form("int", 128),
    "smoothquant": Form("float", 0.5),
    "use_parallel_embedding": Form("switch"),
    "embedding_sharding_dim": Form("int", 0, "0 1"),
    "use_embedding_sharing": Form("switch"),
    "disable_weight_only_quant_plugin": Form("switch"),
    "remove_duplicated_kv_heads": Form("switch"),
    "use_meta_fp8_rowwise_recipe": Form("switch"),
    "calib_dataset": Form("text"),
    "calib_size": Form("int"),
}
MAY_BE_ZERO = ("builder_opt", "max_draft_len", "max_prompt_embedding_table_size", "embedding_sharding_dim")
CALIBRATION = ("calib_dataset", "calib_size")
# An engine with another of these is another engine, however it came about.
DEFINING = ("dtype", "tp_size", "pp_size", "cp_size", "moe_ep_size", "quant_algo", "kv_cache_quant_algo")


def is_on(value: Value) -> bool:
    return bool(value) and value != "disable"


def value_text(value: Value) -> str:
    if isinstance(value, bool):
        return "enable" if value else "disable"
    return ",".join(value) if isinstance(value, tuple) else "none" if value is None else str(value)


class Settings:
    """`line` is the release that will build, and `origin` the one that the values came from."""

    def __init__(self, line: Line, origin: Line | None = None, architecture: str | None = None) -> None:
        self.line, self.origin, self.architecture = line, origin, architecture
        self.values: dict[str, Value] = {}
        self.chosen: set[str] = set()  # given with --set
        self.changes: list[Change] = []
        self.findings: list[Finding] = []
        self.notes: list[str] = []

    def get(self, name: str) -> Value:
        """The value, or else what the builder would take for it."""
        if name in self.values:
            return self.values[name]
        form = CONVERSION.get(name) or form_of(name, self.line)
        return "paged" if name == "kv_cache_type" else form.value_if_omitted if form else None

    def on(self, name: str) -> bool:
        return is_on(self.get(name))

    def number(self, name: str) -> int:
        value = self.get(name)
        return value if isinstance(value, int) else 0

    def texts(self, name: str) -> tuple[str, ...]:
        value = self.get(name)
        return value if isinstance(value, tuple) else ()

    @property
    def recurrent(self) -> bool:
        return (self.architecture or "").lower().startswith(("mamba", "recurrentgemma"))

    def account(self, name: str, action: Action, old: Value, new: Value, reason: str) -> None:
        self.changes.append(Change(setting=name, action=action, old=old, new=new, reason=reason))

    def change(self, name: str, new: Value, reason: str, action: Action = "changed") -> None:
        if self.get(name) != new:
            self.account(name, action, self.get(name), new, reason)
        self.values[name] = new

    def drop(self, name: str, reason: str, action: Action = "dropped") -> None:
        self.account(name, action, self.values.pop(name), None, reason)

    def require(self, name: str, value: Value, reason: str) -> None:
        """What was carried over gives way. What the user set is never changed behind their back."""
        if self.get(name) == value:
            return
        if name in self.chosen:
            self.refuse(f"--set {name}={value_text(self.get(name))} cannot be built. {reason}", "Leave it out.")
        else:
            self.change(name, value, reason)

    def refuse(self, message: str, *advice: str) -> None:
        self.findings.append(bad_option(message, *advice))
