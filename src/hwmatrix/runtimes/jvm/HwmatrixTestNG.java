import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.testng.IInvokedMethod;
import org.testng.IInvokedMethodListener;
import org.testng.ITestResult;
import org.testng.SkipException;
import org.testng.annotations.Factory;
import org.testng.annotations.Test;

/** Lets TestNG go on after a crash. Its engine can select a method, but not one row of a data provider. */
public class HwmatrixTestNG implements IInvokedMethodListener, HwmatrixJUnit.TestNg {
    @Override
    public void beforeInvocation(IInvokedMethod method, ITestResult result) {
        if (method.isTestMethod() && HwmatrixJUnit.restart.isPassedOver(HwmatrixJUnit.recorder.latest.get())) {
            throw new SkipException("an earlier start has its outcome");
        }
        if (method.getTestMethod().isAfterClassConfiguration()) { // The engine may have called the class finished.
            HwmatrixJUnit.recorder.announceTearDown(name(result));
        }
    }

    @Override
    public void afterInvocation(IInvokedMethod method, ITestResult result) {
        if (method.getTestMethod().isAfterClassConfiguration()) {
            HwmatrixJUnit.recorder.write("finish", name(result));
        }
    }

    private static String name(ITestResult result) {
        return result.getTestClass().getRealClass().getName() + "::" + result.getMethod().getMethodName();
    }

    @Override
    public boolean hasTests(Class<?> type) {
        return (type.getModifiers() & (Modifier.ABSTRACT | Modifier.PRIVATE)) == 0
                && (annotations(type, null).count() > 0
                        || methods(type).anyMatch(each -> each.isAnnotationPresent(Factory.class)));
    }

    @Override
    public Set<String> dependedOn(TestPlan plan) {
        List<TestIdentifier> tests = new ArrayList<>();
        plan.getRoots().stream().filter(root -> root.getUniqueId().equals("[engine:testng]"))
                .forEach(root -> plan.getChildren(root).forEach(type -> tests.addAll(plan.getChildren(type))));
        Set<String> methods = new HashSet<>();
        Set<String> groups = new HashSet<>();
        for (TestIdentifier test : tests) {
            Class<?> type = HwmatrixSelection.load(source(test).getClassName(), (name, error) -> { });
            annotations(type, source(test).getMethodName()).forEach(each -> {
                for (String name : each.dependsOnMethods()) {
                    methods.add(name.replaceAll(".*\\.(?=\\w)", ""));
                }
                groups.addAll(Arrays.asList(each.dependsOnGroups()));
            });
        }
        return tests.stream()
                .filter(test -> methods.stream().anyMatch(source(test).getMethodName()::matches)
                        || test.getTags().stream().anyMatch(tag -> groups.stream().anyMatch(tag.getName()::matches)))
                .map(TestIdentifier::getUniqueId)
                .collect(Collectors.toSet());
    }

    private static MethodSource source(TestIdentifier test) {
        return (MethodSource) test.getSource().get();
    }

    /** Lists the @Test of a class, of its parents, and of their methods with this name. Null stands for any name. */
    private static Stream<Test> annotations(Class<?> type, String name) {
        Stream<Method> named = methods(type).filter(each -> name == null || each.getName().equals(name));
        return Stream.concat(lineage(type), named).map(each -> each.getAnnotation(Test.class)).filter(Objects::nonNull);
    }

    private static Stream<Method> methods(Class<?> type) {
        return lineage(type).flatMap(each -> Arrays.stream(each.getDeclaredMethods()));
    }

    private static Stream<Class<?>> lineage(Class<?> type) {
        return type == null ? Stream.empty() : Stream.concat(Stream.of(type), lineage(type.getSuperclass()));
    }
}
