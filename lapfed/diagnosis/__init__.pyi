from .corrections import RepairState as RepairState
from .corrections import rows_by_source as rows_by_source
from .forward_correction import losses_through as losses_through
from .statistics import SourceStatistics as SourceStatistics
from .statistics import label_separation as label_separation
from .statistics import sketch as sketch
