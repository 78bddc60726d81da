"""V as users get it: plain torch modules on the CPU, under the stored critic's names."""

from collections.abc import Sequence

from torch import Tensor

from trpo.models.encoder import Encoder
from trpo.models.networks import Custom, Network
from trpo.models.normalization import Normalizer
from trpo.models.stored import stored_tensors
from trpo.settings.schema import Settings

VALUE = "agent.value.critic"


def value_network(
    encoder: Encoder, settings: Settings, custom: Custom | None, state_size: int
) -> Network:
    """With memory, V reads the state that the policy had at each step, as one more input."""
    own = settings.critic
    return Network(
        encoder,
        custom,
        own.hidden_sizes,
        own.activation,
        1,
        extra_size=state_size,
        layer_norm=own.layer_norm,
        keys=own.observation_keys,
    )


class ValueFunction:
    """It is no module, so its weights stay out of the policy's parameters."""

    def __init__(
        self, encoder: Encoder, settings: Settings, custom: Custom | None, state_size: int
    ) -> None:
        self.network = value_network(encoder, settings, custom, state_size)
        self.targets = Normalizer(())
        self.read_leaves = encoder.leaves_under(settings.critic.observation_keys)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return stored_tensors({"network": self.network, "targets": self.targets}, VALUE)

    def __call__(self, inputs: Sequence[Tensor], state: Tensor | None) -> Tensor:
        return self.targets.restore(self.network(inputs, state)[0].squeeze(-1))
