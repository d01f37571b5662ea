"""Takes apart `urn:pulumi:stack::project::parent$type::name`. Only the name may hold `::` or `$`."""


def name_of(urn: str) -> str:
    return urn.split("::", 3)[-1]


def without_name(urn: str) -> str:
    """Gives what a rename leaves of the URN: the stack, and the types of the resource and its parents."""
    return urn.removesuffix(name_of(urn))


def type_of(urn: str) -> str:
    return urn.split("::", 3)[2].rpartition("$")[2]


def kind_of(urn: str) -> str:
    return type_of(urn).rpartition(":")[2]


def label_of(urn: str) -> str:
    return f"{kind_of(urn)}/{name_of(urn)}"


def is_default_provider(urn: str) -> bool:
    name = name_of(urn)
    return "pulumi:providers:" in urn and (name == "default" or name.startswith("default_"))
