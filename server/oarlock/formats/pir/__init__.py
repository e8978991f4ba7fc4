"""The JSON program file of Paddle 3, translated into the ops and control flow of a ProgramDesc."""

from oarlock.formats.pir.document import parse_document
from oarlock.formats.pir.translator import PirTranslator
from oarlock.program import Program
from oarlock_client.errors import ModelLoadError


def decode_pir(content: bytes) -> Program:
    try:
        return PirTranslator(parse_document(content), operand_limit=len(content)).translate()
    except RecursionError as error:
        raise ModelLoadError("the JSON is nested too deeply") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # The parser indexes the JSON without checking its structure, so any deviation from the schema raises one of
        # these.
        raise ModelLoadError(f"not a well-formed PIR program ({type(error).__name__}: {error!s:.200})") from error
