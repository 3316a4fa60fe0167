"""A throw-away copy of this machine's system, whose apt-get or dnf installs from a folder."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

from support.environments import _cached, run

LIBRARIES = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"

# A folder that the upper layer has is its owner's, so a user other than root can write there too.
_MOUNTS = f"""
mount -t tmpfs none "$1/layers"; cd "$1/layers"
for folder in /etc/apt /usr/bin /usr/include /usr/local {LIBRARIES}; do mkdir -p upper$folder; done
for top in /usr /etc; do
    mkdir -p work$top
    mount -t overlay none -o "userxattr,lowerdir=$top${{2:+:$2$top}},upperdir=upper$top,workdir=work$top" $top
done
for folder in /etc/apt /var/lib/apt /var/lib/dpkg /var/cache /var/log; do mount -t tmpfs none $folder; done
mkdir /etc/apt/apt.conf.d /etc/apt/preferences.d /var/cache/apt /var/lib/dpkg/updates
touch /var/lib/dpkg/status
echo 'APT::Sandbox::User "root";' > /etc/apt/apt.conf
echo "deb [trusted=yes] copy:$1/packages ./" > /etc/apt/sources.list
echo ready; read _
"""


class System:
    """Its package manager knows only what `offer` has published, and has installed nothing."""

    def __init__(self, folder, manager="apt-get"):
        self.folder, self.manager = Path(folder), manager
        for name in ("layers", "packages"):
            (self.folder / name).mkdir(parents=True)
        more = _dnf() if manager == "dnf" else ""
        command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", _MOUNTS, "sh", self.folder, more]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._holder.stdout.readline() == "ready\n"
        self.enter = ["nsenter", "-t", self._holder.pid, "-U", "-m", "--preserve-credentials", "--wd=."]
        if manager == "dnf":
            self.run("rm", "/etc/debian_version")
            self.run("mkdir", "-p", "/etc/dnf")
            settings = (
                f"[main]\npersistdir=/var/cache/kept\nreposdir=\n[own]\nbaseurl=file://{folder}/packages\n"
            )
            self.run("cp", "--remove-destination", self._file("dnf.conf", settings), "/etc/dnf/dnf.conf")

    def close(self):
        self._holder.communicate()

    def run(self, *command, **options):
        return run(*self.enter, *command, **{"cwd": self.folder, **options})

    def offer(self, name, files):
        """`files` maps absolute paths to files. If the machine has them already, the copy loses them."""
        self.run("rm", "-f", *files)
        for path, content in files.items():
            (self.folder / f"{name}{path}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(content, self.folder / f"{name}{path}")
        (self._rpm if self.manager == "dnf" else self._deb)(name, files)

    def _deb(self, name, _files):
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: none\n"
        self._file(f"{name}/DEBIAN/control", control)
        self.run("dpkg-deb", "--root-owner-group", "--build", name, f"packages/{name}.deb")
        digest = self.run("sha256sum", f"packages/{name}.deb").stdout.split()[0]
        size = (self.folder / f"packages/{name}.deb").stat().st_size
        with open(self.folder / "packages/Packages", "a") as index:
            index.write(f"{control}Filename: ./{name}.deb\nSize: {size}\nSHA256: {digest}\n\n")

    def _rpm(self, name, files):
        """rpmbuild itself works out which libraries it provides."""
        spec = f"Name: {name}\nVersion: 1\nRelease: 1\nSummary: none\nLicense: none\nAutoReq: no\n"
        spec += "%description\n%files\n" + "\n".join(files)
        places = ["--buildroot", self.folder / name, "-D", f"_rpmdir {self.folder}/packages"]
        self.run(
            "rpmbuild",
            "-bb",
            *places,
            "-D",
            "_build_id_links none",
            self._file("spec", spec),
            env=self.variables,
        )
        self.run("createrepo_c", "packages")

    @property
    def variables(self):
        """Debian's rpm keeps its database in the home folder."""
        return {"HOME": str(self.folder)}

    def _file(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name


def _dnf():
    """Debian's dnf and what it needs that the machine lacks, unpacked and not installed."""

    def unpack(prefix):
        for name in ("apt/lists/partial", "apt/archives/partial", "usr", "etc"):
            (prefix / name).mkdir(parents=True)
        apt = [
            "apt-get",
            "-qq",
            "-o",
            f"Dir::State::Lists={prefix}/apt/lists",
            "-o",
            f"Dir::Cache={prefix}/apt",
        ]
        apt += ["-o", "Debug::NoLocking=true"]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", "dnf", "rpm", "createrepo-c")
        for package in prefix.glob("apt/archives/*.deb"):
            run("dpkg-deb", "--extract", package, prefix)
        if (prefix / "lib").exists():
            run("cp", "-a", prefix / "lib", prefix / "usr")
        shutil.rmtree(prefix / "apt")

    return _cached("program-dnf", unpack).prefix
