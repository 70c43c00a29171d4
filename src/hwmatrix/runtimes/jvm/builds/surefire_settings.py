"""Sorts Surefire's settings into those that a cell follows, those that do not matter, and all others.

The names are those of the goal `test` from Surefire 2.12 to 3.6.
"""

_FOLLOWED = """
    additionalClasspathDependencies additionalClasspathElements argLine classpathDependencyExcludes
    classpathDependencyScopeExclude enableAssertions environmentVariables excludedGroups excludeJUnit5Engines
    excludes excludesFile groups includeJUnit5Engines includes includesFile jdkToolchain jvm
    promoteUserPropertiesToSystemProperties skip skipExec skipTests systemProperties systemPropertiesFile
    systemPropertyVariables test testClassesDirectory workingDirectory reuseForks suiteXmlFiles
"""
_FOR_REPORTS = """
    consoleOutputReporter disableXmlReport enableOutErrElements enablePropertiesElement encoding printSummary
    redirectTestOutputToFile reportFormat reportNameSuffix reportsDirectory reportTestTimestamp
    stackTraceFilterPrefixes stackTraceMaxFrames statelessTestsetInfoReporter statelessTestsetReporter
    testSourceDirectory trimStackTrace useFile
"""
_FOR_ITS_OWN_PROCESSES = """
    enableProcessChecker excludedEnvironmentVariables forkedProcessExitTimeoutInSeconds
    forkedProcessTimeoutExtensionContext forkedProcessTimeoutInSeconds forkNode shutdown tempDir
    useManifestOnlyJar
"""
"""A cell has its own time limit, and none of the host's variables."""
_FOR_WHEN_THE_BUILD_FAILS = "failIfNoSpecifiedTests failIfNoTests failOnFlakeCount skipAfterFailureCount"
_FOR_OTHER_SETTINGS = """
    parallelOptimized parallelTestsTimeoutForcedInSeconds parallelTestsTimeoutInSeconds perCoreThreadCount
    runOrderRandomSeed runOrderStatisticsFileChecksum threadCount threadCountClasses threadCountMethods
    threadCountSuites useUnlimitedThreads
"""
"""These act only through `parallel` or `runOrder`."""

_ACCOUNTED_FOR = {
    *f"{_FOLLOWED} {_FOR_REPORTS} {_FOR_ITS_OWN_PROCESSES}".split(),
    *f"{_FOR_WHEN_THE_BUILD_FAILS} {_FOR_OTHER_SETTINGS}".split(),
    "properties.configurationParameters",
}
_VALUES_LIKE_A_CELL = {
    "childDelegation": ("false",),
    "debugForkedProcess": ("false",),
    "forkCount": ("1",),
    "forkMode": ("once", "always", "pertest"),
    "junitArtifactName": ("junit:junit",),
    "parallel": ("none",),
    "rerunFailingTestsCount": ("0",),
    "runOrder": ("alphabetical", "filesystem"),
    "testFailureIgnore": ("false",),
    "useModulePath": ("false",),
    "useSystemClassLoader": ("true",),
}

_NAMED_LIKE_THEIR_PROPERTY = """
    argLine childDelegation dependenciesToScan enableAssertions excludedGroups forkCount forkMode groups
    junitArtifactName junitPlatformArtifactName jvm objectFactory parallel reuseForks skipTests test
    testNGArtifactName
"""
_NAMED_WITH_A_PREFIX = """
    excludeJUnit5Engines excludes excludesFile includeJUnit5Engines includes includesFile
    rerunFailingTestsCount runOrder suiteXmlFiles systemPropertiesFile useModulePath useSystemClassLoader
"""
PROPERTY_OF_SETTING = {
    "additionalClasspathElements": "maven.test.additionalClasspath",
    "classpathDependencyExcludes": "maven.test.dependency.excludes",
    "debugForkedProcess": "maven.surefire.debug",
    "skip": "maven.test.skip",
    "skipExec": "maven.test.skip.exec",
    "testFailureIgnore": "maven.test.failure.ignore",
    **{name: name for name in _NAMED_LIKE_THEIR_PROPERTY.split()},
    **{name: f"surefire.{name}" for name in _NAMED_WITH_A_PREFIX.split()},
}
"""The property that stands in for each setting that matters, where it has one."""


def makes_a_difference(name: str, value: str) -> bool:
    """Say whether tests may fare differently in a cell for this setting. For an unknown one they may."""
    return name not in _ACCOUNTED_FOR and value.lower() not in _VALUES_LIKE_A_CELL.get(name, ())
