"""Whether each installed abi-pin package has a variant that its loader would take."""

from __future__ import annotations

import os
from collections.abc import Iterator

from abi_pin.core import frameworks, inert
from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder
from abi_pin.core.problems import Finding, Severity
from abi_pin.core.target import Target
from abi_pin.core.variants import store
from abi_pin.core.variants.chooser import Choice, Chooser, abis_for
from abi_pin.core.variants.project import SHIPPED, Component, Project
from abi_pin.examine import remedies


def installed_projects(environment: Environment) -> list[Project]:
    folders = (os.path.join(site, name) for site in reversed(environment.path) for name in list_folder(site))
    found = (
        Project.of_package(folder) for folder in folders if os.path.isfile(os.path.join(folder, SHIPPED))
    )
    return list({project.package: project for project in found if project}.values())


def unserved(project: Project, target: Target) -> Iterator[Finding]:
    """A reason for each component that has no variant to load: an error if the component is wanted."""
    path = target.environment.path
    installed = [
        component
        for component in project.components.values()
        if store.installed(project.package, component.name, path)
    ]
    choices: dict[str, Choice] = {}
    wanted = project.wanted()
    for component in project.components.values():
        if component not in wanted and component not in installed:
            continue
        tried = [
            Chooser(target, abi).along_links(project, component)[1]
            for abi in abis_for(component.framework, target)
        ]
        if tried:
            choices[component.name] = next((attempt for attempt in tried if attempt.chosen), tried[0])
    has_adapter = any(
        choice.chosen and _is_adapter(project.component(name)) for name, choice in choices.items()
    )
    for name, choice in choices.items():
        component = project.component(name)
        if choice.doubt:
            yield choice.doubt._replace(subject=project.name, remedy=remedies.replace(project.name))
        elif choice.chosen is None:
            # The wheel has the variants of every extra, and so shows nothing of which the user asked for.
            is_wanted = component.framework is None or (component in installed and component.extra is None)
            is_wanted |= _is_adapter(component) and not has_adapter
            yield _none_fits(project, component, choice, target).weighing(
                Severity.ERROR if is_wanted else Severity.WARNING
            )


def _none_fits(project: Project, component: Component, choice: Choice, target: Target) -> Finding:
    headline = f"No variant of its {component.name} component fits"
    if component.framework and (abi := target.abi(component.framework)):
        headline += f" {abi.title}"
    headline += ", so its import fails" if component.builder else ", so its import has to build one"
    lines = [f"  {finding.subject}: {finding.detail}" for finding in choice.rejected]
    detail = inert.lines(f"{headline}:", *lines) if lines else headline
    return Finding.error(choice.kind, detail, remedies.replace(project.name)).about(project.name)


def _is_adapter(component: Component) -> bool:
    return component.framework is not None and frameworks.get(component.framework).is_imported
