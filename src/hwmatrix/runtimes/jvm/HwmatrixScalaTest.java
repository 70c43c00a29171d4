import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.platform.engine.EngineDiscoveryRequest;
import org.junit.platform.engine.EngineExecutionListener;
import org.junit.platform.engine.ExecutionRequest;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.TestEngine;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestTag;
import org.junit.platform.engine.UniqueId;
import org.junit.platform.engine.support.descriptor.AbstractTestDescriptor;
import org.junit.platform.engine.support.descriptor.ClassSource;
import org.junit.platform.engine.support.descriptor.EngineDescriptor;
import org.junit.platform.launcher.Launcher;
import org.junit.platform.launcher.core.LauncherConfig;
import org.junit.platform.launcher.core.LauncherFactory;
import org.scalatest.Args;
import org.scalatest.ConfigMap;
import org.scalatest.DynaTags;
import org.scalatest.Filter;
import org.scalatest.Filter$;
import org.scalatest.Reporter;
import org.scalatest.Stopper;
import org.scalatest.Suite;
import org.scalatest.Tracker;
import org.scalatest.events.Event;
import org.scalatest.events.SuiteAborted;
import org.scalatest.events.SuiteCompleted;
import org.scalatest.events.SuiteStarting;
import org.scalatest.events.TestCanceled;
import org.scalatest.events.TestFailed;
import org.scalatest.events.TestIgnored;
import org.scalatest.events.TestPending;
import org.scalatest.events.TestStarting;
import org.scalatest.events.TestSucceeded;
import scala.Option;

/**
 * An engine for one suite of ScalaTest that has other suites in it. ScalaTest's own engine does not list their tests,
 * and drops them all if a filter applies. The raw types fit every version of Scala.
 */
@SuppressWarnings({"rawtypes", "unchecked"})
public class HwmatrixScalaTest implements TestEngine, Reporter, HwmatrixJUnit.Nests {
    private static final String LEFT_OUT = "hwmatrix.LeftOut";

    private final Map<String, Deque<Node>> waiting = new HashMap<>();
    /** The suite that started last, for each of ScalaTest's ids. Suites of one class share an id. */
    private final Map<String, Node> started = new HashMap<>();
    private final List<Node> tests = new ArrayList<>();
    private Suite suite;
    private Node outermost;
    private Set<? extends TestDescriptor> chosen;
    private EngineExecutionListener listener;
    private TestExecutionResult outcome = TestExecutionResult.successful();

    @Override
    public Launcher launcherFor(Class<?> type) throws ReflectiveOperationException {
        suite = (Suite) type.getConstructor().newInstance();
        return list(suite.nestedSuites()).isEmpty() ? null : LauncherFactory.create(
                LauncherConfig.builder().enableTestEngineAutoRegistration(false).addTestEngines(this).build());
    }

    @Override
    public String getId() {
        return "scalatest";
    }

    @Override
    public TestDescriptor discover(EngineDiscoveryRequest request, UniqueId id) {
        waiting.clear();
        tests.clear();
        TestDescriptor root = new EngineDescriptor(id, "ScalaTest");
        outermost = describe(suite, root, id.append("class", suite.getClass().getName()));
        return root;
    }

    private Node describe(Suite described, TestDescriptor parent, UniqueId id) {
        Node node = new Node(parent, id, described.getClass().getName(), described, TestDescriptor.Type.CONTAINER);
        waiting.computeIfAbsent(described.suiteId(), key -> new ArrayDeque<>()).add(node);
        for (Object inner : list(described.nestedSuites())) {
            describe((Suite) inner, node, id.append("suite", String.valueOf(node.getChildren().size())));
        }
        scala.collection.Map tags = described.tags();
        for (Object name : list(described.testNames())) {
            Node test = node.test((String) name);
            tests.add(test);
            for (Object tag : tags.contains(name) ? list(tags.apply(name)) : new ArrayList<>()) {
                if (TestTag.isValid((String) tag)) {
                    test.tags.add(TestTag.create((String) tag));
                }
            }
        }
        return node;
    }

    @Override
    public void execute(ExecutionRequest request) {
        TestDescriptor root = request.getRootTestDescriptor();
        chosen = new HashSet<>(root.getDescendants());
        listener = request.getEngineExecutionListener();
        listener.executionStarted(root);
        if (isWanted(outermost)) {
            started.put(suite.suiteId(), waiting.get(suite.suiteId()).remove());
            listener.executionStarted(outermost);
            try {
                Option none = Option.empty();
                scala.collection.immutable.Set noStyles = new scala.collection.immutable.HashSet();
                suite.run(none, new Args(this, new NeverStops(), filter(), new ConfigMap(emptyMap()), none,
                        new Tracker(new org.scalatest.events.Ordinal(0)), noStyles, false, none, none))
                        .waitUntilCompleted();
            } catch (Throwable error) {
                outcome = TestExecutionResult.failed(error);
            }
            listener.executionFinished(outermost, outcome);
        }
        listener.executionFinished(root, TestExecutionResult.successful());
    }

    private boolean isWanted(TestDescriptor node) {
        return chosen.contains(node) && !HwmatrixJUnit.restart.isSettled(node.getUniqueId().toString())
                && (node == outermost || isWanted(node.getParent().get()));
    }

    /** Leaves out the tests that are not wanted. Their namesakes in a suite with the same id count as never run. */
    private Filter filter() {
        scala.collection.immutable.Map bySuite = emptyMap();
        for (Node test : tests) {
            if (!isWanted(test)) {
                String id = test.suite.suiteId();
                Object byName = bySuite.contains(id) ? bySuite.apply(id) : emptyMap();
                bySuite = with(bySuite, id, with(byName, test.name, set(LEFT_OUT)));
            }
        }
        for (Node test : tests) {
            String id = test.suite.suiteId();
            if (isWanted(test) && bySuite.contains(id)
                    && ((scala.collection.Map) bySuite.apply(id)).contains(test.name)) {
                System.err.println("The test \"" + test.name + "\" cannot run, since ScalaTest cannot tell it from one"
                        + " that is left out. Give each nested " + id + " a suiteId of its own.");
            }
        }
        return Filter$.MODULE$.apply(Option.empty(), set(LEFT_OUT), false, new DynaTags(emptyMap(), bySuite));
    }

    @Override
    public synchronized void apply(Event event) {
        TestExecutionResult passed = TestExecutionResult.successful();
        if (event instanceof SuiteStarting) {
            String id = ((SuiteStarting) event).suiteId();
            Node node = waiting.getOrDefault(id, new ArrayDeque<>()).poll();
            started.put(id, node);
            if (isWanted(node)) {
                listener.executionStarted(node);
            }
        } else if (event instanceof SuiteCompleted) {
            finishSuite(((SuiteCompleted) event).suiteId(), passed);
        } else if (event instanceof SuiteAborted) {
            SuiteAborted aborted = (SuiteAborted) event;
            finishSuite(aborted.suiteId(), failure(aborted.throwable(), aborted.message()));
        } else if (event instanceof TestStarting) {
            listener.executionStarted(test(((TestStarting) event).suiteId(), ((TestStarting) event).testName()));
        } else if (event instanceof TestSucceeded) {
            TestSucceeded test = (TestSucceeded) event;
            listener.executionFinished(test(test.suiteId(), test.testName()), passed);
        } else if (event instanceof TestFailed) {
            TestFailed test = (TestFailed) event;
            TestExecutionResult failed = failure(test.throwable(), test.message());
            listener.executionFinished(test(test.suiteId(), test.testName()), failed);
        } else if (event instanceof TestIgnored) {
            TestIgnored test = (TestIgnored) event;
            listener.executionSkipped(test(test.suiteId(), test.testName()), "Test ignored.");
        } else if (event instanceof TestPending) {
            TestPending test = (TestPending) event;
            listener.executionSkipped(test(test.suiteId(), test.testName()), "Test pending.");
        } else if (event instanceof TestCanceled) {
            TestCanceled test = (TestCanceled) event;
            listener.executionSkipped(test(test.suiteId(), test.testName()), "Test canceled: " + test.message());
        }
    }

    /** Finishes a suite, and goes back to the one around it, which may have the same id. */
    private void finishSuite(String id, TestExecutionResult result) {
        Node node = started.get(id);
        if (node != outermost && isWanted(node)) {
            listener.executionFinished(node, result);
        } else if (result.getThrowable().isPresent()) {
            outcome = result;
        }
        for (Node outer = node; outer != null && outer.outer != null; outer = outer.outer) {
            if (outer.outer.suite.suiteId().equals(id)) {
                started.put(id, outer.outer);
                break;
            }
        }
    }

    /** Finds a test of a running suite, or adds one that no suite has listed. */
    private Node test(String suiteId, String name) {
        Node owner = isWanted(started.get(suiteId)) ? started.get(suiteId) : outermost;
        boolean isNew = !owner.tests.containsKey(name);
        Node test = owner.test(name);
        if (isNew) {
            listener.dynamicTestRegistered(test);
        }
        return test;
    }

    private static TestExecutionResult failure(Option<Throwable> error, String message) {
        return TestExecutionResult.failed(error.isDefined() ? error.get() : new AssertionError(message));
    }

    private static List<Object> list(Object collection) {
        List<Object> items = new ArrayList<>();
        for (scala.collection.Iterator each = ((scala.collection.Iterable) collection).iterator(); each.hasNext();) {
            items.add(each.next());
        }
        return items;
    }

    private static scala.collection.immutable.Map emptyMap() {
        return scala.collection.immutable.Map$.MODULE$.empty();
    }

    private static scala.collection.immutable.Map with(Object map, String key, Object value) {
        return (scala.collection.immutable.Map) ((scala.collection.immutable.Map) map).updated(key, value);
    }

    private static scala.collection.immutable.Set set(String item) {
        return new scala.collection.immutable.Set.Set1(item);
    }

    private static class NeverStops implements Stopper {
        @Override
        public boolean stopRequested() {
            return false;
        }

        @Override
        public void requestStop() { }
    }

    /** A suite, or one of its tests. */
    private static class Node extends AbstractTestDescriptor {
        final Set<TestTag> tags = new HashSet<>();
        final Map<String, Node> tests = new HashMap<>();
        final String name;
        final Suite suite;
        /** The suite around it, which is still known after a filter has taken this one out. */
        final Node outer;
        private final Type type;

        Node(TestDescriptor parent, UniqueId id, String name, Suite suite, Type type) {
            super(id, name.trim().isEmpty() ? "(no name)" : name, ClassSource.from(suite.getClass()));
            this.name = name;
            this.suite = suite;
            this.type = type;
            outer = parent instanceof Node ? (Node) parent : null;
            parent.addChild(this);
        }

        Node test(String name) {
            return tests.computeIfAbsent(
                    name, key -> new Node(this, getUniqueId().append("test", ":" + name), name, suite, Type.TEST));
        }

        @Override
        public Type getType() {
            return type;
        }

        @Override
        public Set<TestTag> getTags() {
            return tags;
        }

        /** A suite that lists no test may still run some. */
        @Override
        public boolean mayRegisterTests() {
            return type == Type.CONTAINER;
        }
    }
}
