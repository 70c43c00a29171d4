import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.ServiceLoader;
import java.util.Set;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.junit.platform.engine.TestEngine;
import org.junit.platform.launcher.Launcher;
import org.junit.platform.launcher.LauncherDiscoveryRequest;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs the tests in the given class-path roots on the JUnit Platform, or this JVM's share of them. */
public class HwmatrixJUnit {
    private static final String RECORD = System.getenv("HWMATRIX_TEST_RECORD");
    private static final String SCALATEST = "scalatest";
    static HwmatrixRestart restart;
    static HwmatrixRecorder recorder;

    private final HwmatrixSelection selection;
    private final Launcher launcher = LauncherFactory.create();
    /** The engines that may run, other than ScalaTest's. */
    private final List<String> engines = new ArrayList<>();
    private final boolean runsScalaTest;

    private HwmatrixJUnit(HwmatrixSelection selection) {
        this.selection = selection;
        ServiceLoader.load(TestEngine.class).forEach(engine -> engines.add(engine.getId()));
        engines.removeIf(engine -> !selection.allows(engine));
        runsScalaTest = engines.remove(SCALATEST);
    }

    public static void main(String[] paths) throws IOException {
        restart = new HwmatrixRestart(RECORD);
        recorder = new HwmatrixRecorder(RECORD, restart);
        HwmatrixSelection selection =
                new HwmatrixSelection(Arrays.stream(paths).map(Paths::get).collect(Collectors.toSet()));
        try {
            if (selection.forkEvery == 0) {
                HwmatrixJUnit runner = new HwmatrixJUnit(selection);
                runner.run(runner.load(selection.classes));
            } else if (new HwmatrixJUnit(selection).runShare()) {
                System.exit(0);
            }
        } catch (RuntimeException | LinkageError error) { // A thread of the tests must not keep the JVM alive.
            error.printStackTrace();
            System.exit(1);
        }
        int status = recorder.failures > 0 || (recorder.ran == 0 && !restart.isRestart()) ? 1 : 0;
        recorder.write("end", status, recorder.total - recorder.done + restart.incomplete);
        System.out.println(recorder.ran + " tests ran, " + recorder.failures + " failed");
        System.exit(status);
    }

    /**
     * Runs the next `forkEvery` classes that have tests, each with the classes nested in it, and says whether any
     * is left. If so, it leaves its place and its counts in a file, for which the start script begins another JVM.
     */
    private boolean runShare() throws IOException {
        Map<String, List<String>> families = new LinkedHashMap<>();
        for (String name : selection.classes) {
            families.computeIfAbsent("[jvm]" + name.split("(?<=\\w)\\$")[0], key -> new ArrayList<>()).add(name);
        }
        List<String> keys = new ArrayList<>(families.keySet());
        Path handOver = Paths.get(RECORD + ".next");
        int next = 0;
        if (Files.exists(handOver)) {
            try (Scanner numbers = new Scanner(handOver)) {
                next = numbers.nextInt();
                restart.incomplete = numbers.nextInt();
                recorder.ran = numbers.nextLong();
                recorder.failures = numbers.nextLong();
                recorder.done = numbers.nextLong();
                recorder.total = numbers.nextLong();
            }
            Files.delete(handOver);
        }
        int first = next;
        List<Class<?>> share = new ArrayList<>();
        for (int taken = 0; next < keys.size() && taken < selection.forkEvery; next++) {
            String key = keys.get(next);
            List<Class<?>> types = restart.isSettled(key) ? Collections.emptyList() : load(families.get(key));
            if (hasTests(types)) {
                share.addAll(types);
                taken++;
            }
        }
        run(share);
        keys.subList(first, next).forEach(key -> recorder.write("finish", key));
        if (next < keys.size()) {
            Files.write(handOver, (next + " " + restart.incomplete + " " + recorder.ran + " " + recorder.failures + " "
                    + recorder.done + " " + recorder.total + "\n").getBytes("UTF-8"));
        }
        return next < keys.size();
    }

    private List<Class<?>> load(List<String> names) {
        List<Class<?>> types = new ArrayList<>();
        for (String name : names) {
            if (!restart.crashedOnLoading(name)) {
                types.add(HwmatrixSelection.load(name, recorder::cannotRun));
            }
        }
        types.removeIf(type -> type == null || lacksEngine(type));
        return types;
    }

    /** Records a failure for a class of tests that is meant to run, and that no engine would even report. */
    private boolean lacksEngine(Class<?> type) {
        String reason = null;
        if (runsScalaTest && HwmatrixSelection.isAnnotated(type.getAnnotations(), "org.scalatest.WrapWith")) {
            reason = "ScalaTest's engine does not follow @WrapWith; use `runner: junit-xml`";
        } else if (selection.followsBuild) {
            return false;
        } else if (!runsScalaTest && isSuite(type)) {
            reason = "ScalaTest has an engine only from 3.1 on; upgrade it, or use `runner: junit-xml`";
        } else if (!engines.contains("kotest") && isKotest(type)) {
            reason = "it needs Kotest's engine, io.kotest:kotest-runner-junit5-jvm";
        }
        if (reason != null) {
            recorder.cannotRun(type.getName(), new UnsupportedOperationException(reason));
        }
        return reason != null;
    }

    /** Says whether a class is for ScalaTest's engine to run. */
    private boolean isSuite(Class<?> type) {
        boolean isHidden = HwmatrixSelection.isAnnotated(type.getAnnotations(), "org.scalatest.DoNotDiscover")
                && !selection.namedClasses.contains(type.getName())
                && (!selection.followsBuild || selection.isOnlyFor(SCALATEST));
        boolean isForJUnit4 = !selection.followsBuild && engines.contains("junit-vintage")
                && HwmatrixSelection.isAnnotated(type.getAnnotations(), "org.junit.runner.RunWith");
        return HwmatrixSelection.isA(type, "org.scalatest.Suite") && Modifier.isPublic(type.getModifiers())
                && Arrays.stream(type.getConstructors()).anyMatch(each -> each.getParameterCount() == 0)
                && !isHidden && !isForJUnit4;
    }

    private static boolean isKotest(Class<?> type) {
        return HwmatrixSelection.isA(type, "io.kotest.core.spec.Spec");
    }

    /** Says whether any of these classes has tests. It runs none of the code of a TestNG class or a suite. */
    private boolean hasTests(List<Class<?>> types) {
        if (types.stream().anyMatch(type -> runsScalaTest && isSuite(type) || isTestNg(type))) {
            return true;
        }
        TestPlan plan = types.isEmpty() || engines.isEmpty() ? null : launcher.discover(request(types, false));
        return plan != null && plan.getRoots().stream().anyMatch(root -> !plan.getChildren(root).isEmpty());
    }

    private boolean isTestNg(Class<?> type) {
        return engines.contains("testng") && TestNg.HOOKS.hasTests(type);
    }

    private void run(List<Class<?>> types) {
        List<Class<?>> others = new ArrayList<>(types);
        others.removeIf(type -> isTestNg(type) && !initialises(type));
        // A search would lead TestNG to a broken class, which takes all the others down with it.
        boolean searches = selection.isSearched && others.size() == types.size()
                && !(engines.contains("testng") && selection.classes.stream().anyMatch(restart::crashedOnLoading));
        if (searches) { // Some versions of Kotest's engine search nothing, and others the whole class path.
            others.removeIf(type -> !isKotest(type));
        }
        if (!engines.isEmpty() && (searches || !others.isEmpty())) {
            restart.batch = selection.forkEvery == 0 ? "" : others.get(0).getName();
            execute(launcher, request(others, searches));
        }
        // ScalaTest's engine gives up at the first suite that throws, so each has a run of its own.
        types.stream().filter(type -> runsScalaTest && isSuite(type)).forEach(this::runSuite);
    }

    /** Initialises a class, which TestNG would do while it looks for tests, where nothing could be blamed on it. */
    private boolean initialises(Class<?> type) {
        recorder.startLoading(type.getName());
        try {
            Class.forName(type.getName(), true, type.getClassLoader());
            return true;
        } catch (ClassNotFoundException | Error error) {
            recorder.cannotRun(type.getName(), error);
            return false;
        } finally {
            recorder.finishLoading();
        }
    }

    private LauncherDiscoveryRequest request(List<Class<?>> types, boolean searches) {
        List<String> asked = new ArrayList<>(engines);
        if (asked.size() > 1 && types.stream().noneMatch(HwmatrixJUnit::isKotest)) {
            asked.remove("kotest");
        }
        LauncherDiscoveryRequestBuilder request = selection.filtered(selection.request(types, asked, searches));
        addHook(request, "testng", "testng.listeners", "HwmatrixTestNG");
        addHook(request, "kotest", "kotest.extensions", "HwmatrixKotest");
        return request.build();
    }

    private void addHook(LauncherDiscoveryRequestBuilder request, String engine, String parameter, String hook) {
        if (engines.contains(engine) && getClass().getResource("/" + hook + ".class") != null) {
            String own = request.build().getConfigurationParameters().get(parameter).map(each -> "," + each).orElse("");
            request.configurationParameter(parameter, hook + own);
        }
    }

    private void runSuite(Class<?> suite) {
        restart.batch = suite.getName();
        if (restart.isSettled(restart.keyOfEngine("[engine:scalatest]"))) {
            return;
        }
        Supplier<LauncherDiscoveryRequestBuilder> whole =
                () -> selection.request(Collections.singleton(suite), Collections.singletonList(SCALATEST), false);
        recorder.startLoading(suite.getName()); // To list a suite's tests, the engine runs its constructor.
        try {
            Nests nests = (Nests) Class.forName("HwmatrixScalaTest").getConstructor().newInstance();
            Launcher ofNest = nests.launcherFor(suite);
            if (ofNest != null) {
                execute(ofNest, selection.filtered(whole.get()).build());
            } else if (!selection.hasFilters() || countTests(selection.filtered(whole.get())) > 0) {
                execute(launcher, selection.filtered(whole.get()).build());
            } else if (countTests(whole.get()) == 0) { // It makes up its tests as it runs, so no filter sees them.
                execute(launcher, whole.get().build());
            }
        } catch (ReflectiveOperationException | RuntimeException | LinkageError error) {
            Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
            while (cause.getClass().getName().startsWith("org.junit.platform.") && cause.getCause() != null) {
                cause = cause.getCause();
            }
            recorder.cannotRun(suite.getName(), cause);
        } finally {
            recorder.finishLoading();
        }
    }

    private long countTests(LauncherDiscoveryRequestBuilder request) {
        return launcher.discover(request.build()).countTestIdentifiers(each -> each.isTest());
    }

    /** Runs the tests of the request or, after a crash, those of them that are left. */
    private void execute(Launcher launcher, LauncherDiscoveryRequest request) {
        if (restart.isRestart()) {
            TestPlan plan = launcher.discover(request);
            Set<String> dependedOn = engines.contains("testng") ? TestNg.HOOKS.dependedOn(plan) : new HashSet<>();
            request = restart.narrowed(request, plan, dependedOn);
            recorder.strand(plan, restart.stranded);
        }
        if (request != null) {
            launcher.execute(request, recorder);
        }
    }

    /** What HwmatrixScalaTest offers. That class is compiled only where there is an engine for ScalaTest. */
    interface Nests {
        /** Returns the launcher for a suite that has others in it, and null for any other. */
        Launcher launcherFor(Class<?> suite) throws ReflectiveOperationException;
    }

    /** What only HwmatrixTestNG can tell. That class is compiled only where there is a TestNG to compile it with. */
    interface TestNg {
        TestNg HOOKS = create();

        boolean hasTests(Class<?> type);

        /** Lists the ids of the methods that others in a plan depend on. */
        Set<String> dependedOn(TestPlan plan);

        static TestNg create() {
            try {
                return (TestNg) Class.forName("HwmatrixTestNG").getConstructor().newInstance();
            } catch (ReflectiveOperationException error) {
                throw new IllegalStateException("TestNG's engine is among the jars, but TestNG is not", error);
            }
        }
    }
}
