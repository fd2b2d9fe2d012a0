"""Looking at graphs."""

from graphc.printing.explanation import explain
from graphc.printing.html import report
from graphc.printing.infix import pp
from graphc.printing.pictures import pydotprint, to_dot, to_networkx
from graphc.printing.tree import debugprint
from graphc.tensor.flow.checks import Print

pprint = pp
