from .blocks.curves import gaussian_process as gaussian_process
from .blocks.curves import smooth as smooth
from .blocks.multilevel import groups as groups
from .blocks.neural import echo_state as echo_state
from .blocks.neural import network as network
from .blocks.paths import states as states
from .blocks.regression import horseshoe as horseshoe
from .blocks.regression import linear as linear
