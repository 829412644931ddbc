from .arfl import ARFL as ARFL
from .arfl import answers_arfl as answers_arfl
from .discrepancy import DiscrepancyWeighting as DiscrepancyWeighting
from .discrepancy import answers_discrepancy as answers_discrepancy
from .mods import CorruptionMod as CorruptionMod
from .repair import FedRepair as FedRepair
from .repair import answers_repair as answers_repair
from .repair import repair_loss as repair_loss
