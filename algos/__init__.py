"""Continual-learning methods in plain PyTorch, and the one engine that trains them."""

from algos.frozen.air import AIR
from algos.frozen.ranpac import RanPAC
from algos.frozen.simplecil import SimpleCIL
from algos.learner import Learner
from algos.offline.der import DER
from algos.offline.dgr import DGR
from algos.offline.ewc import EWC
from algos.offline.finetune import Finetune
from algos.offline.foster import FOSTER
from algos.offline.icarl import ICaRL
from algos.offline.joint import Joint
from algos.offline.ltcil import LTCIL
from algos.offline.lwf import LwF
from algos.offline.memo import MEMO
from algos.offline.tae import TaE
from algos.online.aser import ASER
from algos.online.cbrs import CBRS
from algos.online.delta import Delta
from algos.online.derpp import DERPP
from algos.online.er import ER
from algos.online.er_ace import ERACE
from algos.online.er_las import ERLAS
from algos.online.gss import GSS
from algos.online.onpro import OnPro
from algos.online.prs import PRS
from algos.online.scr import SCR

METHODS: dict[str, type[Learner]] = {
    "delta": Delta,
    "er": ER,
    "scr": SCR,
    "onpro": OnPro,
    "aser": ASER,
    "prs": PRS,
    "cbrs": CBRS,
    "gss": GSS,
    "er_ace": ERACE,
    "derpp": DERPP,
    "er_las": ERLAS,
    "tae": TaE,
    "finetune": Finetune,
    "ewc": EWC,
    "lwf": LwF,
    "icarl": ICaRL,
    "der": DER,
    "memo": MEMO,
    "foster": FOSTER,
    "ltcil": LTCIL,
    "dgr": DGR,
    "joint": Joint,
    "simplecil": SimpleCIL,
    "ranpac": RanPAC,
    "air": AIR,
}
