"""The CPU that code is generated for."""

from dataclasses import dataclass, replace

from corundum.ir.dtypes import DType

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    """Microkernels take their shape from the vector registers. The triple, CPU and features are LLVM's."""

    name: str
    vector_bytes: int
    vector_registers: int
    triple: str
    cpu: str = ""
    features: str = ""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20
    l3_bytes: int = 32 << 20
    """The data caches. The defaults are for a CPU that does not tell, or is not this one."""

    @classmethod
    def of(cls, triple: str, cpu: str, features: str) -> "Target":
        has = set(features.split(","))
        if {"+avx512f", "+avx512vl", "+avx512bw", "+avx512dq"} <= has:
            return cls("AVX-512", 64, 32, triple, cpu, features)
        if {"+avx2", "+fma"} <= has:
            return cls("AVX2", 32, 16, triple, cpu, features)
        if triple.startswith(("aarch64", "arm64")):
            return cls("NEON", 16, 32, triple, cpu, features)
        return cls("plain", 16, 16, triple, cpu, features)

    def has(self, feature: str) -> bool:
        """By LLVM's name for it."""
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_zen(self) -> bool:
        return self.cpu.startswith("znver")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or self.is_gpu or self.has("f16c")

    @property
    def prefers_nontemporal_stores(self) -> bool:
        """Whether outputs that other cores will read should use non-temporal stores.

        From Zen 4 on, AMD's cores are slow to regain ownership of a cache line that another core has read, and no
        prefetch helps. Writing straight to memory is several times cheaper there. Earlier cores only lose by it.
        """
        return self.is_zen and self.cpu not in ("znver1", "znver2", "znver3")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def running_on(self, host: "Target") -> "Target":
        """This target's microkernel shapes in the host's instructions."""
        return replace(self, triple=host.triple, cpu=host.cpu, features=host.features)
