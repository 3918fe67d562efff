from .operators import Operator as Operator
from .operators import dot_test as dot_test
from .tasks import load as load
from .tasks.inpainting import inpaint as inpaint
